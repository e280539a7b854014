"""Runs diffusers' Qwen-Image 2.1 on the cases of reference_models.py, under the keys of data/README.md."""

import contextlib

import diffusers
import edit_models
import numpy as np
import torch
import transformers
from plain_transformers import velocity_of
from programs import run
from reference_models import IMAGE_CASES, PROMPT, SEED, STAGE_CASES, ImageCase, describe, make_inputs, sample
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


def noise_for(pipeline, width, height):
    shape = pipeline.transformer.config.in_channels, height // 16 * width // 16
    # PyTorch 2.11's BF16 noise, to which test_noise.py holds this, and which later versions no longer give.
    raw = run("linocut_test_noise", SEED, shape[0] * shape[1], "bf16", text=False).stdout
    return torch.tensor(np.frombuffer(raw, np.float32)).view(2, *shape)[:1].mT


def draw(pipeline, case, prompt=PROMPT, pictures=None, **more):
    noise = noise_for(pipeline, case.width, case.height)
    own = pipeline.scheduler
    if case.shift:
        pipeline.scheduler = own.from_config(own.config, use_dynamic_shifting=False, shift=case.shift)

    def unrounded_sigma(_, given):
        """BF16 rounds it twice, which on these models costs enough to hide a wrong negative prompt."""
        return torch.tensor([pipeline._current_timestep / 1000, 0]), given[1]

    with pipeline.transformer.time_text_embed.register_forward_pre_hook(unrounded_sigma):
        settings = {"width": case.width, "height": case.height, "num_inference_steps": case.steps or 40}
        image = pipeline(
            prompt, pictures, case.negative_prompt, case.cfg or 1, latents=noise, **settings | more
        ).images[0]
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


def edit(pipeline, case):
    """The image, and each stage on the way to its first velocity."""
    found, pictures = {}, [edit_models.picture(*shape) for shape in case.references]
    size = ImageCase(case.width, case.height, case.steps, case.cfg, case.negative_prompt)
    cells = size.width * size.height // 256

    def see(_, given, options, output):
        rows = options["grid_thw"][-1].prod() // 4
        found["seen"] = torch.cat([layer[-rows:] for layer in (output.pooler_output, *output.deepstack_features)])

    def predict(_, given, options, output):
        last = np.prod(options["img_shapes"][0][-2])
        found.setdefault("encoded", options["encoder_hidden_states"][0][~options["img_mask"][0, : -cells // 4]])
        found.setdefault("latent", options["hidden_states"][0, -cells - last : -cells])
        found.setdefault("velocity", output[0][0, -cells:].T)

    tower = pipeline.text_encoder.model.visual
    with (
        tower.register_forward_hook(see, with_kwargs=True),
        pipeline.transformer.register_forward_hook(predict, with_kwargs=True),
    ):
        image = draw(pipeline, size, edit_models.INSTRUCTION, pictures, output_resolution=case.reference_size)
    return found, image


@contextlib.contextmanager
def pictures_in_line(pipeline):
    def in_line(_, given):
        return given[0], torch.arange(given[0].shape[1]).expand(3, 1, -1)

    with pipeline.text_encoder.model.language_model.rotary_emb.register_forward_pre_hook(in_line):
        yield "encoded"


@contextlib.contextmanager
def tower_axes_swapped(pipeline):
    with pipeline.text_encoder.model.visual.rotary_emb.register_forward_pre_hook(
        lambda _, given: (given[0], given[1].flip(-1))
    ):
        yield "seen"


@contextlib.contextmanager
def references_on_their_side(pipeline):
    def turned(_, given):
        return [(1, width, height) for _, height, width in given[0][:-1]] + given[0][-1:], *given[1:]

    with pipeline.transformer.pos_embed.register_forward_pre_hook(turned):
        yield "velocity"


def once_for_each_shape(encode):
    """It is most of the time that a case takes, and no two pictures have one shape."""
    known = {}
    return lambda image: known.get(image.shape) or known.setdefault(image.shape, encode(image))


@torch.no_grad()
def expected_edits(folder):
    pipelines, outputs = [load("qwen-image-wide", folder, dtype) for dtype in (torch.float32, torch.bfloat16)], {}
    for pipeline in pipelines:
        pipeline.processor = edit_models.processor_for(pipeline.processor.tokenizer)
        pipeline.vae.encode = once_for_each_shape(pipeline.vae.encode)
    for name, case in edit_models.CASES["qwen-image"].items():
        (exact, image), (rounded, rounded_image) = (edit(pipeline, case) for pipeline in pipelines)
        outputs |= {f"images/{name}": image, f"images/{name}/bf16_psnr": torch.tensor(psnr(rounded_image, image))}
        outputs[f"noise/{name}"] = noise_for(pipelines[0], *image.shape[1::-1])[0].T
        for stage in exact:
            outputs |= measured(f"stages/{name}/{stage}", exact[stage], rounded[stage])
    for mistake in (pictures_in_line, tower_axes_swapped, references_on_their_side):
        with mistake(pipelines[0]) as stage, mistake(pipelines[1]):
            wrong = [edit(pipeline, edit_models.CASES["qwen-image"]["two"])[0][stage] for pipeline in pipelines]
        outputs |= measured("mistakes/" + mistake.__name__.replace("_", "-"), *wrong)
    return outputs
