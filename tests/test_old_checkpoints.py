"""A checkpoint written by a release must open, whole, in every later one. Never rewrite these files.

data/format-1 is a small random model with a layer in each scheme. data/format-1.png was drawn by
diffusers in FP32, with test_schemes.py's plain layers. In BF16 it scored 50.3 dB against itself.
"""

from PIL import Image
from programs import ROOT, draw, linocut
from stages import psnr

DATA = ROOT / "tests/data"


def test_format_1(device, tmp_path):
    assert linocut("verify", DATA / "format-1")["passed"]
    schemes = linocut("inspect", DATA / "format-1")["components"]["transformer"]["precision"]
    assert schemes == "fp8+fp8-calibrated+fp8-weight-only+int8+nvfp4"
    draw(DATA / "format-1", tmp_path / "a.png", "--steps", 4, device=device)
    assert psnr(Image.open(tmp_path / "a.png"), Image.open(DATA / "format-1.png")) >= 50.3 - 2
