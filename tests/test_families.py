"""Holds Qwen-Image 2.1, Mage-Flow and MOSS-Image to their references, by test_parity.py's rule."""

import dataclasses

import numpy as np
import pytest
import torch
from foreign_references import holding
from PIL import Image
from plain_schemes import SCHEMES, make_layers_plain
from plain_transformers import load, velocity_of
from programs import draw, linocut
from reference_models import IMAGE_CASES, PROMPT, SEED, STAGE_CASES, expected, make_inputs, sample
from stages import MOST_DB_LOST, MOST_ERROR, error, linocut_stages, psnr

STAGES = ("encoded", "velocity", "decoded")


def every(cases, family=""):
    return [(name, case) for name in cases for case in cases[name] if name.startswith(family)]


@pytest.fixture
def run_stages(family_model, tmp_path):
    def run(name, case, device, vae_dtype=None):
        settings = STAGE_CASES[name][case]
        inputs = make_inputs(name, settings)
        found = linocut_stages(family_model(name), device, settings.prompt, inputs, tmp_path, vae_dtype=vae_dtype)
        if name.startswith("qwen-image"):
            found["decoded"].clamp_(-1, 1)  # as its reference's decoder does
        return found

    return run


def errors(found, name, key):
    """Our error against FP32, and the reference's own in BF16."""
    assert found.numel() == expected(name)[f"{key}/size"]
    return error(sample(found), expected(name)[key]), expected(name)[f"{key}/bf16_error"].item()


def ratio(found, name, key):
    ours, theirs = errors(found, name, key)
    return ours / theirs


@pytest.mark.parametrize("name, case", every(STAGE_CASES))
def test_stages(run_stages, name, case, device):
    found = run_stages(name, case, device)
    assert found["tokens"].tolist() == expected(name)[f"stages/{case}/tokens"].tolist()
    ratios = {stage: ratio(found[stage], name, f"stages/{case}/{stage}") for stage in STAGES}
    print(ratios)
    assert all(value <= MOST_ERROR for value in ratios.values()), ratios


@pytest.mark.parametrize("name, case", every(STAGE_CASES, "moss-image"))
def test_decoding_in_fp32(run_stages, name, case, device):
    ours, in_bf16 = errors(run_stages(name, case, device, "fp32")["decoded"], name, f"stages/{case}/decoded")
    print(f"{ours:.2g}, and {in_bf16:.2g} for the reference in BF16")
    assert ours < (1e-4 if device == "cpu" else in_bf16 / 4)  # CUDA multiplies in TF32


@pytest.mark.parametrize(
    "name, mistake, stage",
    [
        ("qwen-image-wide", "final-norm", "encoded"),
        ("qwen-image-wide", "text-follows-sigma", "velocity"),
        ("qwen-image-wide", "positions-reversed", "velocity"),
        ("mage-flow-wide", "no-final-norm", "encoded"),
        ("mage-flow-wide", "exact-time-features", "velocity"),
        ("mage-flow-wide", "zeros-in-windows", "decoded"),
        ("moss-image-wide", "value-heads-tiled", "encoded"),
        ("moss-image-wide", "swiglu", "velocity"),
        ("moss-image-wide", "image-at-time-zero", "velocity"),
    ],
)
def test_the_rule_catches(run_stages, name, mistake, stage):
    """A mistake on either side is the same disagreement, so it was made in the reference."""
    found = run_stages(name, "odd", "cpu")[stage]
    right, wrong = ratio(found, name, f"stages/odd/{stage}"), ratio(found, name, f"mistakes/{mistake}")
    print(f"{wrong:.1f}, and {right:.2f} without the mistake")
    assert right <= MOST_ERROR < wrong


@pytest.fixture
def decibels_lost(family_model, tmp_path):
    def draw(name, case, device, **changes):
        settings = dataclasses.asdict(IMAGE_CASES[name][case]) | changes
        arguments = ["generate", "-m", family_model(name), "-p", PROMPT, "--seed", SEED, "--device", device]
        for setting, value in settings.items():
            if value is not None:
                arguments += ["--" + setting.replace("_", "-"), value]
        path = tmp_path / "image.png"
        linocut(*arguments, "-o", path)
        found, exact = np.asarray(Image.open(path)), expected(name)[f"images/{case}"].numpy()
        assert found.shape == exact.shape
        ours, theirs = psnr(found, exact), expected(name)[f"images/{case}/bf16_psnr"].item()
        print(f"{ours:.1f} dB, and {theirs:.1f} dB for the reference in BF16")
        return theirs - ours

    return draw


@pytest.mark.parametrize("name, case", every(IMAGE_CASES))
def test_image(decibels_lost, name, case, device):
    assert decibels_lost(name, case, device) <= MOST_DB_LOST


@pytest.mark.parametrize(
    "name, case, setting, value",
    [
        ("qwen-image-wide", "guided", "negative_prompt", "a lazy fox"),
        ("mage-flow-wide", "guided-even", "negative_prompt", "a"),
        ("moss-image-wide", "guided-odd", "uncond_skip_layers", "1"),
        ("moss-image-odd", "guided-even", "uncond_skip_layers", "21"),
    ],
)
def test_the_image_rule_catches(decibels_lost, name, case, setting, value):
    assert decibels_lost(name, case, "cpu", **{setting: value}) > MOST_DB_LOST


@pytest.mark.parametrize("name, case", every(STAGE_CASES, "m"))
def test_the_plain_transformers_equal_their_authors(family_model, name, case):
    found = velocity_of(load(name, family_model(name)), make_inputs(name, STAGE_CASES[name][case]))
    assert error(sample(found), expected(name)[f"stages/{case}/velocity"]) < 1e-4


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", ["qwen-image-wide", "mage-flow-wide", "moss-image-wide"])
def test_each_scheme_stores_and_costs_what_its_definition_does(family_model, name, scheme, device, tmp_path):
    source, checkpoint = family_model(name), tmp_path / "checkpoint"
    (tmp_path / "prompts.txt").write_text("a red fox\na lazy dog\nsnow\nan old bridge at night\n")
    quick = "--steps", 2, "--cfg", 2, "--device", device
    options = "--calibration-prompts", tmp_path / "prompts.txt", "--calibration-size", 64, *quick
    linocut("quantize", "-m", source, "-o", checkpoint, "--scheme", scheme, *options)
    model, inputs = load(name, source), make_inputs(name, STAGE_CASES[name]["large"])
    exact = velocity_of(model, inputs)
    make_layers_plain(model, checkpoint)
    rounded = velocity_of(holding(model, None, torch.bfloat16), inputs, torch.bfloat16)
    found = linocut_stages(checkpoint, device, PROMPT, inputs, tmp_path)["velocity"]
    assert 0.7 <= error(found, exact) / error(rounded, exact) <= 1.2
    # Beside 10 MB of weights, the loader's own buffers bring Mage-Flow to the usual limit.
    limit = "--max-load-ratio", 0.85
    assert linocut("verify", checkpoint, "--against", source, "-W", 64, "-H", 64, *limit, *quick)["passed"]
    if scheme in ("fp8", "fp8-weight-only"):
        draw(checkpoint, tmp_path / "a.png", "-H", 64, device=device)
        draw(source, tmp_path / "b.png", "-H", 64, "--quantize", scheme, device=device)
        assert Image.open(tmp_path / "a.png").tobytes() == Image.open(tmp_path / "b.png").tobytes()
