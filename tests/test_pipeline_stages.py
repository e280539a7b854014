"""encode, sample, decode, velocity, unload and previews, against diffusers."""

import base64
import functools
import io

import numpy as np
import openai
import psutil
import pytest
import random_models
import torch
from judge import CAPTIONS
from PIL import Image
from programs import ROOT, assert_refused, draw, small_image
from programs import linocut as command
from serving import Server
from stages import MOST_ERROR, error, make_inputs, psnr, reference_stages

import linocut

SMALL = {"width": 32, "height": 48, "num_inference_steps": 3, "cfg": 2, "seed": 5, "negative_prompt": "a lazy dog"}
load = functools.cache(random_models.load)


def open_model(model, device="cpu", **options):
    pipeline = linocut.Pipeline.from_pretrained(model, device=device, **options)
    pipeline.show_progress = False
    return pipeline


def test_each_stage_matches_diffusers(folder_of, device):
    references = [load(folder_of("odd"), dtype) for dtype in (torch.float32, torch.bfloat16)]
    inputs, pipeline = make_inputs(references[0], 9, 6, 10), open_model(folder_of("odd"), device)
    exact, rounded = (reference_stages(reference, "a red fox", inputs) for reference in references)
    found = {
        "encoded": torch.from_dlpack(pipeline.encode("a red fox")),
        "velocity": torch.from_dlpack(pipeline.velocity(inputs["latent"], 0.7, inputs["text"])),
        "decoded": torch.tensor(np.asarray(pipeline.decode(inputs["latent"])) / 127.5 - 1),
    }
    for stages in (exact, rounded):
        stages["decoded"] = stages["decoded"].clamp(-1, 1)
    for stage, values in found.items():
        assert values.shape == exact[stage].squeeze(1).shape
        assert error(values, exact[stage]) <= MOST_ERROR * error(rounded[stage], exact[stage]), stage


@pytest.mark.parametrize("name", ["odd", "qwen-image-odd", "mage-flow-odd", "moss-image-odd"])
def test_the_stages_give_the_whole_calls_pixels(folder_of, family_model, name, device):
    pipeline, settings = (
        open_model(family_model(name) if "-" in name else folder_of(name), device),
        SMALL | {"height": 64},
    )
    whole = pipeline("a red fox", **settings).images[0].tobytes()
    assert pipeline.decode(pipeline.sample("a red fox", **settings)).tobytes() == whole
    encoded = [pipeline.encode(prompt) for prompt in ("a red fox", settings.pop("negative_prompt"))]
    pipeline.unload()
    assert pipeline.decode(pipeline.sample(*encoded, **settings)).tobytes() == whole


def test_a_loop_of_ones_own_equals_sample(folder_of):
    pipeline = open_model(folder_of("odd"))
    text, latent = pipeline.encode("a red fox"), torch.randn(4, 12, 8, generator=torch.Generator().manual_seed(5))
    for sigma in (1, 0.5):
        latent = latent - 0.5 * torch.from_dlpack(pipeline.velocity(latent, sigma, text))
    sampled = pipeline.sample(text, width=32, height=48, sigmas=[1, 0.5], cfg=1, seed=5)
    assert error(torch.from_dlpack(sampled), latent) < 1e-3


def test_unload_frees_the_weights_and_a_stage_loads_only_its_own():
    sizes = {name: part["resident_bytes"] for name, part in command("inspect", "demo")["components"].items()}
    pipeline, memory = open_model("demo"), psutil.Process().memory_info
    latent = pipeline.sample("a red circle", **SMALL)
    first, loaded = pipeline.decode(latent), memory().rss
    pipeline.unload()
    assert loaded - memory().rss > 0.8 * sum(sizes.values())
    assert pipeline.decode(latent).tobytes() == first.tobytes()
    assert loaded - memory().rss > 0.8 * sizes["transformer"]


def test_arrays_that_do_not_fit_are_refused(folder_of):
    pipeline, latent = open_model(folder_of("odd")), np.zeros((4, 12, 8), np.float32)
    text = pipeline.encode("a")
    for call, words in [
        (lambda: pipeline.decode(latent[:3]), r"\[4, height, width\]"),
        (lambda: pipeline.decode(latent[:, :3]), "height of 12"),
        (lambda: pipeline.decode(latent + np.nan), "not finite"),
        (lambda: pipeline.velocity(latent, 1.5, text), "from 0 to 1"),
        (lambda: pipeline.velocity(latent, 1, latent[0]), "tokens, 72"),
        (lambda: pipeline.sample(np.zeros((0, 72), np.float32), **SMALL), "tokens, 72"),
    ]:
        with pytest.raises(linocut.Error, match=words):
            call()
    assert pipeline.decode(latent.astype(np.float64)).size == (32, 48)


def test_previews_leave_the_picture_alone(device):
    pipeline, seen = open_model("demo", device), []
    picture = pipeline("a red circle", seed=1, preview=lambda *shown: seen.append(shown)).images[0]
    assert picture.tobytes() == pipeline("a red circle", seed=1).images[0].tobytes()
    assert [shown[1:] for shown in seen] == [(step, 8) for step in range(1, 9)]


@torch.no_grad()
def test_the_last_preview_is_near_the_best_linear_map(device):
    """That map is fitted to the very pictures, as diffusers decodes them."""
    pipeline, vae, seen = open_model("demo", device), load(ROOT / "demo/model", torch.float32).vae, {}

    def sample(prompt):
        latent = pipeline.sample(prompt, seed=len(seen), preview=lambda image, *_: seen.update({prompt: image}))
        return torch.from_dlpack(latent)

    latents = torch.stack([sample(prompt) for prompt in CAPTIONS[::5]])
    decoded = vae.decode(latents / vae.config.scaling_factor + vae.config.shift_factor).sample.clamp(-1, 1)
    colours = (torch.nn.functional.avg_pool2d(decoded, 8).permute(0, 2, 3, 1).flatten(0, 2) + 1) * 127.5
    cells = torch.nn.functional.pad(latents.permute(0, 2, 3, 1).flatten(0, 2), (0, 1), value=1)
    best = psnr(cells @ torch.linalg.lstsq(cells, colours).solution, colours)
    assert psnr(np.reshape(list(seen.values()), (-1, 3)), colours) > best - 1 > psnr(colours.mean(0), colours)


@pytest.mark.parametrize("name", ["qwen-image-odd", "mage-flow-odd", "moss-image-odd"])
def test_every_family_has_previews(family_model, name, device):
    seen = []
    open_model(family_model(name), device)("a", **SMALL | {"height": 64}, preview=lambda image, *_: seen.append(image))
    assert [image.size for image in seen] == [(4, 8)] * 3 and seen[0].tobytes() != seen[-1].tobytes()


def test_the_command_line_and_the_server_show_the_same_previews(tmp_path):
    seen, settings = [], {"num_inference_steps": 4, "seed": 5, "cfg": 1}
    open_model("demo")("a red fox", size="32x48", **settings, preview=lambda image, *_: seen.append(image.tobytes()))
    draw("demo", tmp_path / "a.png", "--steps", 4, "--preview", tmp_path / "live.png")
    assert Image.open(tmp_path / "live.png").tobytes() == seen[-1]
    assert_refused(small_image("demo", "-o", tmp_path / "a.png", "--preview", tmp_path / "a.png"), "of its own")
    with Server() as server:
        images = openai.OpenAI(base_url=server.url + "/v1", api_key="none").images
        stream = images.generate(prompt="a red fox", size="32x48", stream=True, partial_images=3, extra_body=settings)
        *partial, last = [event for event in stream if event.type.startswith("image_generation.")]
    assert last.type == "image_generation.completed" and [event.partial_image_index for event in partial] == [0, 1, 2]
    assert [Image.open(io.BytesIO(base64.b64decode(event.b64_json))).tobytes() for event in partial] == seen[:3]
