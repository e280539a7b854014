"""The trained miniature, judged by its pixels on captions that training never saw."""

import pytest
from judge import CAPTIONS, fault
from PIL import Image
from programs import ROOT, linocut


@pytest.mark.parametrize("scheme", ["none", "fp8"])
def test_it_draws_its_captions(scheme, device, tmp_path):
    faults = {}
    for seed, caption in enumerate(CAPTIONS):
        options = ["--seed", seed, "--quantize", scheme, "--device", device, "-o", tmp_path / "a.png"]
        linocut("generate", "-m", "demo", "-p", caption, *options)
        faults[caption] = fault(Image.open(tmp_path / "a.png"), caption)
    right = sum(found is None for found in faults.values())
    print(f"{right} of {len(faults)} are right")
    assert len(faults) == 50 and right >= 45, {caption: found for caption, found in faults.items() if found}


def test_the_first_command_draws_that(tmp_path):
    caption = "a red circle on a blue background"
    report = linocut("generate", "-m", "demo", "-p", caption, "--seed", 0, "-o", tmp_path / "a.png", cwd=ROOT)
    assert (report["variant"], report["width"], report["steps"]) == ("demo", 128, 8)
    assert fault(Image.open(tmp_path / "a.png"), caption) is None


def test_inspect_says_what_it_can_draw():
    description = linocut("inspect", "demo")["description"]
    assert {word for caption in CAPTIONS for word in caption.split()} - {"an"} <= set(
        "".join(letter if letter.isalpha() else " " for letter in description).split()
    )


def test_it_is_small():
    sizes = [path.stat().st_size for path in (ROOT / "demo/model").rglob("*") if path.is_file()]
    assert sum(sizes) <= 22e6 and max(sizes) <= 15e6
