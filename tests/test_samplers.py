"""Holds samplers and schedules to ComfyUI's recorded results, to their orders of convergence, and to diffusers."""

import copy
import functools
import io
import itertools
import json

import numpy as np
import plain_samplers
import pytest
import random_models
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from PIL import Image
from programs import ROOT, assert_refused, draw, linocut, run, small_image
from serving import QUICK, Server
from stages import MOST_DB_LOST, psnr, reference_encoding, reference_velocity

from linocut import Pipeline

COMFY = json.loads((ROOT / "tests/data/comfy-sampling.json").read_text())
load = functools.cache(random_models.load)


def ask(*arguments):
    result = run("linocut_test_sampling", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def follow_plan(name, velocity, x, levels, noise, guidance=1, stride=1):
    """Linocut's plan, carried out in FP64. `velocity` gets the prompt's number only with guidance."""
    plan, slots = ask("plan", name, guidance, stride, *levels), {0: x}
    for kind, to, terms, sigma, prompt in plan["moves"]:
        if kind == "predict":
            slots[to] = velocity(slots[terms[0][0]], sigma, *[prompt] * (guidance > 1))
        elif kind == "add":
            slots[to] = sum(weight * slots[slot] for slot, weight in terms)
        elif kind == "draw":
            slots[to] = noise()
    return slots[plan["result"]]


def wavy(x, sigma):
    return np.sin(3 * x) + np.cos(5 * sigma) * x


def counted_noise():
    draws = itertools.count(1)
    return lambda: np.cos(next(draws) * np.array([1.0, 2, 3]))


START = np.array([-1.3, 0.2, 0.9])


@pytest.mark.parametrize("case", COMFY["schedules"])
def test_schedules_equal_comfyui(case):
    np.testing.assert_allclose(ask("schedule", *case.split()), COMFY["schedules"][case], rtol=1e-9)


@pytest.mark.parametrize("sampler", [follow_plan, plain_samplers.sample])
@pytest.mark.parametrize("case", COMFY["samplers"])
def test_samplers_equal_comfyui(case, sampler):
    name, schedule = case.split(" ", 1)
    found = sampler(name, wavy, START, COMFY["schedules"][schedule], counted_noise())
    np.testing.assert_allclose(found, COMFY["samplers"][case], rtol=1e-8)


@pytest.mark.parametrize("name", plain_samplers.NAMES)
def test_guidance_reaches_every_pass(name):
    def two(x, sigma, prompt):
        return wavy(x + prompt, sigma)

    def guided(x, sigma):
        return two(x, sigma, 1) + 2.5 * (two(x, sigma, 0) - two(x, sigma, 1))

    levels = COMFY["schedules"]["beta 8 3"]
    expected = plain_samplers.sample(name, guided, START, levels, counted_noise())
    np.testing.assert_allclose(follow_plan(name, two, START, levels, counted_noise(), 2.5), expected, rtol=1e-9)


@pytest.mark.parametrize("name, order", [("euler", 1), ("heun", 2), ("dpmpp_2m", 2), ("res_multistep", 2)])
def test_order_of_convergence(name, order):
    """Where pictures are Gaussian with a spread of 2, each path ends at twice its noise."""

    def velocity(x, sigma):
        return x * (sigma - 4 * (1 - sigma)) / (sigma**2 + 4 * (1 - sigma) ** 2)

    coarse, fine = (abs(follow_plan(name, velocity, 1.0, np.linspace(1, 0, n + 1) ** 2, None) - 2) for n in (200, 400))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("name", plain_samplers.NAMES)
def test_memory_does_not_grow_with_the_steps(name):
    few, many = (ask("plan", name, 3, 1, *np.linspace(1, 0, n + 1))["slots"] for n in (10, 300))
    assert few == many


@torch.no_grad()
def reference_image(pipeline, name, levels, cfg):
    vae, generator = pipeline.vae, torch.Generator().manual_seed(5)
    texts = [reference_encoding(pipeline, prompt) for prompt in ("a red fox", "")]

    def noise():
        return torch.randn(vae.config.latent_channels, 12, 8, generator=generator)

    def velocity(x, sigma):
        inputs = [{"text": text, "latent": x, "sigma": torch.tensor([sigma])} for text in texts]
        positive, negative = (reference_velocity(pipeline.transformer, one)[:, 0].float() for one in inputs)
        return negative + cfg * (positive - negative)

    latent = plain_samplers.sample(name, velocity, levels[0] * noise(), levels, noise)
    decoded = vae.decode(latent.to(vae.dtype)[None] / vae.config.scaling_factor + vae.config.shift_factor).sample
    return pipeline.image_processor.postprocess(decoded)[0]


def decibels_lost(path, exact, rounded):
    return psnr(rounded, exact) - psnr(Image.open(path), exact)


@pytest.mark.parametrize(
    "name, schedule, cfg",
    [
        ("euler", "karras 4 3", 1),
        ("euler_ancestral", "simple 4 3", 1),
        ("euler_ancestral", [0.9, 0.6, 0.2], 2),
        ("heun", "sgm_uniform 4 3", 2),
        ("dpmpp_2m", "beta 8 3", 1),
        ("res_multistep", "simple 8 3", 2),
    ],
)
def test_images_match_diffusers_modules(folder_of, name, schedule, cfg, device, tmp_path):
    if isinstance(schedule, str):
        levels = COMFY["schedules"][schedule]
        options = itertools.chain(*zip(("--scheduler", "--steps", "--shift"), schedule.split(), strict=True))
    else:
        levels, options = [*schedule, 0], ["--sigmas", ",".join(map(str, schedule))]
    folder, path = folder_of("odd"), tmp_path / "image.png"
    request = ["-p", "a red fox", "-W", 32, "-H", 48, "--seed", 5, "--cfg", cfg, "--sampler", name, *options]
    linocut("generate", "-m", folder, *request, "--device", device, "-o", path)
    exact, rounded = load(folder, torch.float32), load(folder, torch.bfloat16)
    expected = [reference_image(pipeline, name, levels, cfg) for pipeline in (exact, rounded)]
    assert decibels_lost(path, *expected) <= MOST_DB_LOST
    other = reference_image(exact, "heun" if name == "euler" else "euler", levels, cfg)
    assert psnr(Image.open(path), other) < psnr(Image.open(path), expected[0]) - 3


def test_a_shift_of_the_own_schedule_equals_diffusers(folder_of, device, tmp_path):
    def shifted(dtype):
        pipeline = copy.copy(load(folder_of("odd"), dtype))
        pipeline.scheduler = FlowMatchEulerDiscreteScheduler(shift=1.5)
        settings = {"width": 32, "height": 48, "num_inference_steps": 4, "guidance_scale": 0}
        return pipeline("a red fox", **settings, generator=torch.Generator().manual_seed(5)).images[0]

    expected = shifted(torch.float32), shifted(torch.bfloat16)
    draw(folder_of("odd"), tmp_path / "a.png", "--steps", 4, "--shift", 1.5, device=device)
    draw(folder_of("odd"), tmp_path / "b.png", "--steps", 4, device=device)
    assert decibels_lost(tmp_path / "a.png", *expected) <= MOST_DB_LOST < decibels_lost(tmp_path / "b.png", *expected)


def test_every_interface_draws_the_same(folder_of, tmp_path):
    model, fields = folder_of("odd"), {"sampler": "dpmpp_2m", "scheduler": "beta", "shift": 2.5, "steps": 5}
    flags = itertools.chain(*((f"--{name}", value) for name, value in fields.items()))
    expected = Image.open(io.BytesIO(draw(model, tmp_path / "a.png", *flags)))
    for words in ("Sampler: DPM++ 2M", "Schedule type: beta", "Shift: 2.5"):
        assert words in expected.info["parameters"]
    (tmp_path / "list.jsonl").write_text(json.dumps(QUICK | fields | {"cfg": 1}))
    linocut("generate", "-m", model, "--prompts", tmp_path / "list.jsonl", "--device", "cpu", "-o", tmp_path / "out")
    images = [Image.open(path) for path in (tmp_path / "out").glob("*.png")]
    keywords = {name: value for name, value in (QUICK | fields).items() if name != "steps"}
    images += Pipeline.from_pretrained(model, device="cpu")(**keywords, num_inference_steps=5, cfg=1).images
    with Server(model=model) as server:
        images.append(Image.open(io.BytesIO(server.png(QUICK | fields | {"cfg": 1}))))
        status, answer = server.ask(QUICK | {"sampler": "ddim"})
        assert status == 400 and answer["error"]["param"] == "sampler"
    assert [image.tobytes() for image in images] == [expected.tobytes()] * 3


@pytest.mark.parametrize(
    "options, words",
    [
        (["--shift", 0], "a shift of 0 is not possible"),
        (["--sigmas", "0.5,0.8"], "below the one before"),
        (["--sigmas", "14.6,1"], "at most 1"),
        (["--sigmas", "0"], "at most 1"),
    ],
)
def test_impossible_levels_are_refused(options, words, tmp_path):
    assert_refused(["generate", "-m", "demo", "-p", "a", "-o", tmp_path / "a.png", *options], words)


@pytest.mark.parametrize(
    "options, words",
    [(["--sampler", "ddim"], "euler"), (["--scheduler", "cosine"], "beta"), (["--sigmas", 1], "steps")],
)
def test_unknown_and_conflicting_choices_are_named(options, words, tmp_path):
    result = run("linocut", *small_image("demo", "-o", tmp_path / "a.png", *options))
    assert result.returncode != 0 and words in result.stderr
