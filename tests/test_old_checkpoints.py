"""A checkpoint written by a release must open, whole, in every later one. Never rewrite these files.

data/format-1 is a small random model with a layer in each scheme. data/format-1.png was drawn by
diffusers in FP32, with test_schemes.py's plain layers. In BF16 it scored 50.3 dB against itself.
data/format-2 is a dense one that edits, and data/format-2.png diffusers' edit of its source, with 46.7 dB in BF16.
"""

from edit_models import INSTRUCTION, picture
from PIL import Image
from programs import ROOT, draw, linocut
from reference_models import SEED
from stages import psnr

DATA = ROOT / "tests/data"


def test_format_1(device, tmp_path):
    assert linocut("verify", DATA / "format-1")["passed"]
    schemes = linocut("inspect", DATA / "format-1")["components"]["transformer"]["precision"]
    assert schemes == "fp8+fp8-calibrated+fp8-weight-only+int8+nvfp4"
    draw(DATA / "format-1", tmp_path / "a.png", "--steps", 4, device=device)
    assert psnr(Image.open(tmp_path / "a.png"), Image.open(DATA / "format-1.png")) >= 50.3 - 2


def test_format_2(device, tmp_path):
    assert linocut("verify", DATA / "format-2")["passed"]
    picture(300, 290).save(tmp_path / "reference.png")
    request = ["-p", INSTRUCTION, "--negative-prompt", "a lazy dog", "--cfg", 3, "--steps", 2, "--seed", SEED]
    request += ["-r", tmp_path / "reference.png", "--reference-size", 256, "--size", "96x32"]
    linocut("generate", "-m", DATA / "format-2", *request, "--device", device, "-o", tmp_path / "a.png")
    assert psnr(Image.open(tmp_path / "a.png"), Image.open(DATA / "format-2.png")) >= 46.7 - 2
