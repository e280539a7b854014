"""Runs diffusers' Qwen-Image 2.1 on the cases of reference_models.py, under the keys of data/README.md."""

import contextlib

import diffusers
import numpy as np
import torch
import transformers
from plain_transformers import velocity_of
from programs import run
from reference_models import IMAGE_CASES, PROMPT, SEED, STAGE_CASES, describe, make_inputs, sample
from stages import error, psnr

# The pipeline uses it only to measure the system turn.
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content[0].text }}<|im_end|>\n{% endfor %}"


class TextProcessor:
    """Stands in for Qwen3VLProcessor, since the small folders have no configs for pictures."""

    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, chat_template=TEMPLATE)

    def apply_chat_template(self, messages, **options):
        return [self.tokenizer.apply_chat_template(messages, **options)]

    def __call__(self, **arguments):
        return self.tokenizer(**arguments)


def load(name, folder, dtype):
    index = describe(name)["files"]["model_index.json"]
    parts = {
        part: getattr({"diffusers": diffusers, "transformers": transformers}[index[part][0]], index[part][1])
        .from_pretrained(folder / part, dtype=dtype)
        .requires_grad_(False)
        for part in ("transformer", "text_encoder", "vae")
    }
    pipeline = diffusers.QwenImage21Pipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler.from_pretrained(folder / "scheduler"),
        processor=TextProcessor(folder / "processor"),
        sample_sigmas=index.get("sample_sigmas"),
        **parts,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def run_stages(pipeline, prompt, inputs):
    found, vae = {}, pipeline.vae
    table = pipeline.text_encoder.get_input_embeddings()
    with table.register_forward_pre_hook(lambda _, given: found.update(tokens=given[0][0].float())):
        found["encoded"] = pipeline.encode_prompt(prompt=prompt)[0][0]
    found["velocity"] = velocity_of(pipeline.transformer, inputs, vae.dtype)
    mean, spread = (
        torch.tensor(vae.config[key], dtype=vae.dtype)[:, None, None] for key in ("latents_mean", "latents_std")
    )
    latent = inputs["latent"].to(vae.dtype) * spread + mean
    return found | {"decoded": vae.decode(latent[None, :, None]).sample[0, :, 0].permute(1, 2, 0)}


def draw(pipeline, case):
    shape = pipeline.transformer.config.in_channels, case.height // 16 * case.width // 16
    # PyTorch 2.11's BF16 noise, to which test_noise.py holds this, and which later versions no longer give.
    raw = run("linocut_test_noise", SEED, shape[0] * shape[1], "bf16", text=False).stdout
    noise = torch.tensor(np.frombuffer(raw, np.float32)).view(2, *shape)[:1].mT
    own = pipeline.scheduler
    if case.shift:
        pipeline.scheduler = own.from_config(own.config, use_dynamic_shifting=False, shift=case.shift)

    def unrounded_sigma(_, given):
        """BF16 rounds it twice, which on these models costs enough to hide a wrong negative prompt."""
        return torch.tensor([pipeline._current_timestep / 1000, 0]), given[1]

    with pipeline.transformer.time_text_embed.register_forward_pre_hook(unrounded_sigma):
        settings = {"width": case.width, "height": case.height, "num_inference_steps": case.steps or 40}
        image = pipeline(PROMPT, None, case.negative_prompt, case.cfg or 1, latents=noise, **settings).images[0]
    pipeline.scheduler = own
    return torch.tensor(np.asarray(image))


@contextlib.contextmanager
def final_norm(pipeline):
    norm = pipeline.text_encoder.model.language_model.norm
    with norm.register_forward_pre_hook(lambda _, given: norm.forward(*given)):
        yield "encoded"


@contextlib.contextmanager
def text_follows_sigma(pipeline):
    with pipeline.transformer.time_text_embed.register_forward_pre_hook(lambda _, given: (given[0][[0, 0]], given[1])):
        yield "velocity"


@contextlib.contextmanager
def positions_reversed(pipeline):
    with pipeline.transformer.pos_embed.register_forward_hook(lambda _, given, turns: turns.conj().resolve_conj()):
        yield "velocity"


def measured(key, exact, rounded):
    return {
        key: sample(exact),
        f"{key}/size": torch.tensor(exact.numel()),
        f"{key}/bf16_error": torch.tensor(error(sample(rounded), sample(exact))),
    }


@torch.no_grad()
def expected(name, folder):
    pipelines, outputs = [load(name, folder, dtype) for dtype in (torch.float32, torch.bfloat16)], {}
    for case, settings in STAGE_CASES.get(name, {}).items():
        inputs = make_inputs(name, settings)
        exact, rounded = (run_stages(pipeline, settings.prompt, inputs) for pipeline in pipelines)
        outputs[f"stages/{case}/tokens"] = exact.pop("tokens")
        for stage in exact:
            outputs |= measured(f"stages/{case}/{stage}", exact[stage], rounded[stage])
        for mistake in (final_norm, text_follows_sigma, positions_reversed) if case == "odd" else ():
            with mistake(pipelines[0]) as stage, mistake(pipelines[1]):
                wrong = [run_stages(pipeline, settings.prompt, inputs)[stage] for pipeline in pipelines]
            outputs |= measured("mistakes/" + mistake.__name__.replace("_", "-"), *wrong)
    for case, settings in IMAGE_CASES[name].items():
        exact, rounded = (draw(pipeline, settings) for pipeline in pipelines)
        outputs |= {f"images/{case}": exact, f"images/{case}/bf16_psnr": torch.tensor(psnr(rounded, exact))}
    return outputs
