"""`--vram-limit`: what the planner streams and tiles, and what that does to the picture."""

import json
import os

import numpy as np
import pytest
from foreign_files import NVFP4, large_in, write_comfy, write_w8a8
from PIL import Image
from programs import assert_refused, least_limit, linocut, run, small_image
from stages import psnr
from test_lora import Adapter, large_layers

SIZE = ["-W", 192, "-H", 608]


class Drawing:
    def __init__(self, command, folder, limit=None):
        path = folder / "drawing.png"
        result = run("linocut", *command, "-o", path, "--json", *(["--vram-limit", limit] if limit else []))
        assert result.returncode == 0, result.stderr
        self.report, self.said, self.png = json.loads(result.stdout), result.stderr, path.read_bytes()
        self.strips, self.streamed = self.report["images"][0]["strips"], self.report["streamed_gb"]
        with Image.open(path) as image:
            self.pixels, self.parameters = np.asarray(image), image.text["parameters"]


def most_streamed_without_strips(command, folder):
    """Finds, by halving, the least limit at which the picture is decoded whole."""
    low = least_limit(command)
    best = Drawing(command, folder, low)
    high = low + 64_000_000
    while best.strips > 1 or not best.streamed:
        middle = (low + high) // 2
        assert low < middle
        best = Drawing(command, folder, middle)
        low, high = (middle, high) if best.strips > 1 else (low, middle)
    return best


def test_the_planner_gives_way_in_order(device, tmp_path):
    command = small_image("demo", "-p", "a red circle", "-W", 256, "-H", 256, "--steps", 1, device=device)
    free = Drawing(command, tmp_path)
    assert (free.streamed, free.strips) == ({}, 1) and "to fit" not in free.said and "Tiled" not in free.parameters
    least = least_limit(command)
    assert_refused([*command, "--vram-limit", least - 1_000_000], "too little memory", f"{least / 1e9:.3f} GB")

    plans = [Drawing(command, tmp_path, least + more * 1_000_000) for more in range(0, 40, 2)]
    assert plans[0].strips > 1 and not plans[-1].streamed
    assert [plan.strips for plan in plans] == sorted((plan.strips for plan in plans), reverse=True)
    whole = [plan for plan in plans if plan.strips == 1]
    amounts = [sum(plan.streamed.values()) for plan in whole]
    assert amounts == sorted(amounts, reverse=True) and len(set(amounts)) > 3
    for plan in whole:
        assert plan.png == free.png
        assert ("streamed from" in plan.said) == bool(plan.streamed)
    # Strips wait until nothing is left to stream, give or take one step of this search.
    assert amounts[0] > sum(plans[0].streamed.values()) - 0.003
    for plan in plans:
        assert (f"decoded in {plan.strips} strips" in plan.said) == (plan.strips > 1)
        assert (f"Tiled decode: {plan.strips} strips" in plan.parameters) == (plan.strips > 1)


def test_the_text_encoder_goes_first_and_the_peak_keeps_to_the_limit(device):
    """At full size, where the limit is more than a program's own footprint."""
    if device == "cpu" and "LINOCUT_FULL_SIZE" not in os.environ:
        pytest.skip("LINOCUT_FULL_SIZE is not set")
    options = ["--scheme", "fp8", "-W", 16, "-H", 16, "--steps", 1, "--runs", 1, "--prompt-tokens", 1]
    command = ["bench", "--synthetic", "z-image-turbo", *options, "--device", device]
    report = linocut(*command, "--vram-limit", "8G")
    assert list(report["streamed_gb"]) == ["text_encoder"] and report["weights_gb"] > 13
    assert 7 < report["peak_gb"] <= 8


@pytest.mark.parametrize("kind", ["at-load", "checkpoint", "segments", "packed", "lora"])
def test_streaming_changes_no_pixel(base, kind, device, tmp_path):
    model, options = base.folder, []
    if kind == "at-load":
        options = ["--quantize", "int8", "--text-encoder-scheme", "fp8-weight-only"]
    elif kind == "checkpoint":
        model = tmp_path / "checkpoint"
        linocut("quantize", "-m", base.folder, "-o", model, "--scheme", "nvfp4", "--calibration-size", 32, "--steps", 1)
    elif kind == "segments":
        config = base.folder / "transformer/config.json"
        options = ["--transformer", write_w8a8(tmp_path / "w8a8", base.retrained(), config).path]
    elif kind == "packed":
        options = ["--transformer", write_comfy(tmp_path / "a.safetensors", base.retrained(), large_in(NVFP4)).path]
    else:
        options = ["--lora", Adapter(base.pipeline.transformer, large_layers(base)).save(tmp_path / "a.safetensors")]
    command = small_image(model, *options, "--cfg", 2, device=device)
    streamed = most_streamed_without_strips(command, tmp_path)
    assert streamed.streamed["transformer"] > 0
    assert streamed.png == Drawing(command, tmp_path).png


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("name", ["demo", "wide", "qwen-image-odd", "mage-flow-odd", "moss-image-wide", "fp32"])
def test_strips_leave_no_seam(folder_of, family_model, name, device, tmp_path):
    options = ["--vae-dtype", "fp32"] if name == "fp32" else []
    model = name if name == "demo" else family_model(name) if "-" in name else folder_of("wide" if options else name)
    command = small_image(model, *SIZE, "--steps", 1, *options, device=device)
    whole, tiled = Drawing(command, tmp_path), Drawing(command, tmp_path, least_limit(command))
    assert tiled.strips > 1 and whole.pixels.std() > 10
    by_row = [psnr(ours, exact) for ours, exact in zip(tiled.pixels, whole.pixels, strict=True)]
    print(f"{tiled.strips} strips: {psnr(tiled.pixels, whole.pixels):.1f} dB, and {min(by_row):.1f} in the worst row")
    assert min(by_row) >= 40
    # A seam is a row that stands out from the rest, by more than a few levels rounded otherwise.
    assert min(by_row) > min(np.median(by_row), 60) - 4


@pytest.mark.parametrize("limit, allowed", [("0.1G", 0.1), ("100 MB", 0.1), ("0.1GiB", 0.107), (123_000_000, 0.123)])
def test_amounts_as_people_write_them(limit, allowed):
    assert_refused(small_image("demo", "--vram-limit", limit), f"{allowed:.3f} GB are allowed")


@pytest.mark.parametrize("limit", ["", "-1G", "8 gigs", "1e9", "G"])
def test_what_is_no_amount(limit):
    result = run("linocut", *small_image("demo", f"--vram-limit={limit}" if limit else "--vram-limit"))
    assert result.returncode == 2 and "--vram-limit" in result.stderr
