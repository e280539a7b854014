"""Holds --fast's arithmetic to plain versions of both methods, on diffusers' modules. It says nothing of quality."""

import io
import json
import math

import numpy as np
import plain_samplers
import pytest
import torch
from edit_models import picture
from PIL import Image
from programs import assert_refused, draw, linocut, run, small_image
from serving import QUICK, Server
from stages import MOST_DB_LOST, psnr, reference_encoding, reference_velocity
from test_samplers import COMFY, START, ask, counted_noise, decibels_lost, follow_plan, load, wavy

from linocut import Pipeline

SMOOTH = [name for name in plain_samplers.NAMES if name != "euler_ancestral"]
# The first fifth, the last tenth, and every nth between.
COMPUTED = {
    (20, 2): [0, 1, 2, 3, 5, 7, 9, 11, 13, 15, 17, 18, 19],
    (20, 3): [0, 1, 2, 3, 6, 9, 12, 15, 18, 19],
    (27, 10): [0, 1, 2, 3, 4, 5, 15, 25, 26],
    (40, 3): [*range(8), 10, 13, 16, 19, 22, 25, 28, 31, 34, 36, 37, 38, 39],
}


def skipping(velocity, computed, calls_a_step=1):
    known, calls = [], []

    def answer(x, sigma):
        step, call = divmod(len(calls), calls_a_step)
        calls.append(sigma)
        if step not in computed:
            (first, older), (second, newer) = known[-2:]
            return older + (newer - older) * (sigma - first) / (second - first)
        found = velocity(x, sigma)
        known.extend([(sigma, found)] * (call == 0))
        return found

    return answer


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("steps, stride", COMPUTED)
def test_skipped_steps_carry_on_the_last_two_velocities(name, steps, stride):
    def two(x, sigma, prompt):
        return wavy(x + prompt, sigma)

    negative, positive = (
        skipping(lambda x, sigma, prompt=prompt: two(x, sigma, prompt), COMPUTED[steps, stride], 1 + (name == "heun"))
        for prompt in (1, 0)
    )
    levels = np.linspace(1, 0, steps + 1) ** 0.7
    expected = plain_samplers.sample(name, lambda *at: 2.5 * positive(*at) - 1.5 * negative(*at), START, levels, None)
    np.testing.assert_allclose(follow_plan(name, two, START, levels, counted_noise(), 2.5, stride), expected, rtol=1e-8)


def test_skipping_takes_no_more_memory_with_more_steps():
    assert len({ask("plan", "dpmpp_2m", 3, 3, *np.linspace(1, 0, n + 1))["slots"] for n in (40, 300)}) == 1


def basis(size):
    places = torch.arange(size, dtype=torch.float64)
    return torch.nn.functional.normalize(torch.cos(math.pi * places[:, None] * (places + 0.5) / size)).float()


def spectrum(x):
    return basis(x.shape[1]) @ x @ basis(x.shape[2]).T


def from_spectrum(x):
    return basis(x.shape[1]).T @ x @ basis(x.shape[2])


def coarse_start(name, velocity, noise, levels, coarse_steps, shape, fresh):
    """Gives the full-size latent and the levels that are left."""
    rows, columns = shape
    first = levels[0] * from_spectrum(spectrum(noise)[:, :rows, :columns])
    small = plain_samplers.sample(name, velocity, first, levels[: coarse_steps + 1], lambda: fresh(shape))
    sigma, ratio = levels[coarse_steps], math.sqrt(noise.numel() / small.numel())
    whole = sigma * spectrum(noise)
    whole[:, :rows, :columns] = spectrum(small)
    gain = ratio / (1 + (ratio - 1) * sigma)
    return gain * from_spectrum(whole), [gain * sigma, *levels[coarse_steps + 1 :]]


@torch.no_grad()
def reference_image(pipeline, size, name, levels, cfg, computed=None, coarse=None):
    vae, generator = pipeline.vae, torch.Generator().manual_seed(5)
    texts = [reference_encoding(pipeline, prompt) for prompt in ("a red fox", "")][: 1 + (cfg > 1)]

    def noise(shape=(size[1] // 4, size[0] // 4)):
        return torch.randn(vae.config.latent_channels, *shape, generator=generator)

    def velocity(x, sigma):
        inputs = [{"text": text, "latent": x, "sigma": torch.tensor([sigma])} for text in texts]
        found = [reference_velocity(pipeline.transformer, one)[:, 0].float() for one in inputs]
        return found[-1] + cfg * (found[0] - found[-1])

    x, levels = coarse_start(name, velocity, noise(), levels, *coarse, noise) if coarse else (noise(), levels)
    latent = plain_samplers.sample(name, skipping(velocity, computed) if computed else velocity, x, levels, noise)
    decoded = vae.decode(latent.to(vae.dtype)[None] / vae.config.scaling_factor + vae.config.shift_factor).sample
    return pipeline.image_processor.postprocess(decoded)[0]


@pytest.mark.parametrize(
    "size, name, levels, cfg, shortcut",
    [
        ((32, 48), "euler", COMFY["schedules"]["simple 8 3"], 1, {"coarse": (4, (6, 4))}),
        ((56, 32), "dpmpp_2m", [0.95, 0.9, 0.8, 0.7, 0.5, 0.4, 0.3, 0.1, 0], 2, {"coarse": (3, (4, 8))}),
        ((32, 48), "euler_ancestral", COMFY["schedules"]["simple 4 3"], 1, {"coarse": (2, (6, 4))}),
        ((32, 48), "euler", list(np.linspace(1, 0, 21).round(2)), 2, {"computed": COMPUTED[20, 3]}),
    ],
)
def test_images_match_the_method_on_diffusers_modules(folder_of, size, name, levels, cfg, shortcut, device, tmp_path):
    request = ["generate", "-m", folder_of("odd"), "-p", "a red fox", "--size", "{}x{}".format(*size), "--seed", 5]
    request += ["--cfg", cfg, "--sampler", name, "--sigmas", ",".join(map(str, levels)), "--device", device]
    linocut(*request, "--fast", "-o", tmp_path / "fast.png")
    linocut(*request, "-o", tmp_path / "usual.png")
    pipelines = [load(folder_of("odd"), dtype) for dtype in (torch.float32, torch.bfloat16)]
    expected = [reference_image(pipeline, size, name, levels, cfg, **shortcut) for pipeline in pipelines]
    fast, usual = (decibels_lost(tmp_path / file, *expected) for file in ("fast.png", "usual.png"))
    assert fast <= MOST_DB_LOST < usual


@pytest.mark.parametrize("family", ["qwen-image-odd", "mage-flow-odd", "moss-image-odd"])
def test_every_family_starts_at_half_the_size(family_model, family, device):
    pipe, seen = Pipeline.from_pretrained(family_model(family), device=device), []
    settings = {"width": 128, "height": 64, "sigmas": [1, 0.9, 0.6, 0.3], "cfg": 1, "seed": 1}
    usual = pipe("a", **settings).images[0]
    fast = pipe("a", **settings, fast=True, preview=lambda image, *step: seen.append((image.width, *step))).images[0]
    assert seen == [(8, 1, 4), (8, 2, 4), (16, 3, 4), (16, 4, 4)]
    assert fast.size == usual.size and psnr(fast, usual) < 40
    assert pipe("a", **settings).images[0] == usual


def test_every_interface_draws_the_same(folder_of, tmp_path):
    model, fields = folder_of("odd"), QUICK | {"steps": 20, "cfg": 1, "fast": True, "fast_stride": 4}
    expected = Image.open(io.BytesIO(draw(model, tmp_path / "a.png", "--steps", 20, "--fast", "--fast-stride", 4)))
    assert "Fast: true, Fast stride: 4" in expected.info["parameters"]
    (tmp_path / "list.jsonl").write_text(json.dumps(fields))
    linocut("generate", "-m", model, "--prompts", tmp_path / "list.jsonl", "--device", "cpu", "-o", tmp_path / "out")
    images = [Image.open(path) for path in (tmp_path / "out").glob("*.png")]
    keywords = {name.replace("steps", "num_inference_steps"): value for name, value in fields.items()}
    images += Pipeline.from_pretrained(model, device="cpu")(**keywords).images
    with Server("--fast", model=model) as server:
        images += [Image.open(io.BytesIO(server.png(fields | {"fast": on}))) for on in (True, None, False)]
        assert server.ask(fields | {"fast": "yes"})[1]["error"]["param"] == "fast"
    assert [image.tobytes() == expected.tobytes() for image in images] == [True] * 4 + [False]


def test_a_source_with_few_steps_is_drawn_as_usual_and_says_so(tmp_path):
    picture(32, 48).save(tmp_path / "in.png")
    request = small_image("demo", "-i", tmp_path / "in.png", "--device", "cpu", "--seed", 1)
    assert "saves nothing" in run("linocut", *request, "--fast", "-o", tmp_path / "a.png").stderr
    linocut(*request, "-o", tmp_path / "b.png")
    assert Image.open(tmp_path / "a.png").tobytes() == Image.open(tmp_path / "b.png").tobytes()


@pytest.mark.parametrize(
    "options, words", [(["--sampler", "euler_ancestral"], "adds noise"), (["--fast-stride", 1], "from 2 to 10")]
)
def test_what_cannot_be_skipped_is_refused(options, words, tmp_path):
    request = ["generate", "-m", "demo", "-p", "a", "--steps", 20, "--fast", "-o", tmp_path / "a.png"]
    assert_refused([*request, *options], words)


@pytest.mark.parametrize("steps, fewer", [(20, 10), (8, 5)])
def test_verify_sets_it_beside_fewer_steps(folder_of, steps, fewer, tmp_path):
    model, page = folder_of("odd"), tmp_path / "report.html"
    request = ["-p", "<a> fox", "--size", "32x48", "--seed", 5, "--cfg", 1, "--device", "cpu"]
    (found,) = linocut("verify", model, *request, "--steps", steps, "--fast", "--report", page)["fast"]

    def drawn(*options):
        linocut("generate", "-m", model, *request, *options, "-o", tmp_path / "a.png")
        return np.asarray(Image.open(tmp_path / "a.png"))

    usual = drawn("--steps", steps)
    assert found["fast"]["psnr"] == pytest.approx(psnr(drawn("--steps", steps, "--fast"), usual))
    assert found["fewer steps"]["psnr"] == pytest.approx(psnr(drawn("--steps", fewer), usual))
    assert page.read_text().count("<img") == 3 and "<a>" not in page.read_text()
