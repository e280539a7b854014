"""Prints the table of schemes in docs/quantization.md, and draws the README's strip. Needs linocut on the PATH."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "demo"))
from scenes import HELD_OUT, SIZE  # noqa: E402

SCHEMES = ("auto", "int8", "fp8", "fp8-calibrated", "fp8-weight-only", "nvfp4")
CAPTIONS = [scene.caption for scene in HELD_OUT]
LABEL_WIDTH = 96


def linocut(*arguments: object) -> Any:
    command = ["linocut", *map(str, arguments), "--device", "cpu", "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def print_row(scheme: str, checkpoint: Path) -> None:
    size = linocut("quantize", "-m", "demo", "-o", checkpoint, "--scheme", scheme)["components"]["transformer"]
    layers = json.loads((checkpoint / "linocut.json").read_text())["components"]["transformer"]["layers"]
    errors = [layer["error"] for layer in layers if layer["error"]]
    found = linocut("verify", checkpoint, "--against", "demo", *(f"--prompt={caption}" for caption in CAPTIONS))
    psnr = statistics.mean(image["psnr"] for image in found["images"])
    layer_error = f"{statistics.median(errors):.1%}" if errors else "not measured"
    megabytes, velocity = size["resident_bytes"] / 1e6, found["velocity_error"]
    print(f"| `{scheme}` | {megabytes:.1f} MB | {layer_error} | {velocity:.1%} | {psnr:.1f} dB |")


def draw_strip(rows: dict[str, object], scratch: Path) -> Image.Image:
    captions = [CAPTIONS[index] for index in (4, 10, 15, 19, 22, 32)]
    strip = Image.new("RGB", (LABEL_WIDTH + SIZE * len(captions), SIZE * len(rows)), "white")
    for row, (label, model) in enumerate(rows.items()):
        middle = (LABEL_WIDTH // 2, row * SIZE + SIZE // 2)
        ImageDraw.Draw(strip).text(middle, label, "black", ImageFont.load_default(18), anchor="mm")
        for column, caption in enumerate(captions):
            linocut("generate", "-m", model, "-p", caption, "--seed", column, "-o", scratch / "a.png")
            strip.paste(Image.open(scratch / "a.png"), (LABEL_WIDTH + column * SIZE, row * SIZE))
    return strip


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for scheme in SCHEMES:
            print_row(scheme, scratch / scheme)
        rows: dict[str, object] = {"dense": "demo", "auto": scratch / "auto", "nvfp4": scratch / "nvfp4"}
        draw_strip(rows, scratch).save(ROOT / "docs/demo.png", optimize=True)


if __name__ == "__main__":
    main()
