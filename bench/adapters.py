"""What each kind of adapter adds to a step of Z-Image, and how long a switch to it takes.

    python bench/adapters.py [--rank 32] [--linocut build/bin/linocut] [OPTIONS OF linocut bench]

Without options it runs `--synthetic z-image-turbo --scheme fp8`. A switch to a merged adapter loads the weights again,
so it takes the loading time that is shown, less any calibration.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, MLP_WIDTH = 3840, 10240
BLOCKS = {"layers": 30, "noise_refiner": 2, "context_refiner": 2}
FACTOR = 8  # of LoKr
RANDOM = np.random.default_rng(0)

Tensors = dict[str, np.ndarray]


def layers() -> Iterator[tuple[str, int, int]]:
    shapes = {f"attention.to_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "out.0")}
    shapes |= {f"feed_forward.{name}": (MLP_WIDTH, WIDTH) for name in ("w1", "w3")}
    shapes["feed_forward.w2"] = WIDTH, MLP_WIDTH
    for stack, count in BLOCKS.items():
        for block in range(count):
            yield from ((f"{stack}.{block}.{name}", *shape) for name, shape in shapes.items())


def noise(*shape: int, size: float) -> np.ndarray:
    return (size * RANDOM.standard_normal(shape, dtype=np.float32)).astype(np.float16)


def lora(outputs: int, inputs: int, rank: int) -> Tensors:
    return {
        "lora_A.weight": noise(rank, inputs, size=inputs**-0.5),
        "lora_B.weight": noise(outputs, rank, size=0.05 * rank**-0.5),
    }


def dora(outputs: int, inputs: int, rank: int) -> Tensors:
    return lora(outputs, inputs, rank) | {"magnitude": 1 + noise(outputs, size=0.02)}


def loha(outputs: int, inputs: int, rank: int) -> Tensors:
    down, up = lora(outputs, inputs, rank).values()
    second = {"hada_w2_a": noise(outputs, rank, size=rank**-0.5), "hada_w2_b": noise(rank, inputs, size=1)}
    return {"hada_w1_a": up, "hada_w1_b": down} | second


def lokr(outputs: int, inputs: int, _: int) -> Tensors:
    inner = noise(outputs // FACTOR, inputs // FACTOR, size=inputs**-0.5)
    return {"lokr_w1": noise(FACTOR, FACTOR, size=0.05), "lokr_w2": inner}


def write(path: Path, kind: Callable[[int, int, int], Tensors], rank: int) -> Path:
    tensors = {
        f"diffusion_model.{layer}.{suffix}": tensor
        for layer, outputs, inputs in layers()
        for suffix, tensor in kind(outputs, inputs, rank).items()
    }
    save_file(tensors, path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--linocut", default="build/bin/linocut")
    arguments, options = parser.parse_known_args()
    command = [arguments.linocut, "bench", "--json", *(options or ["--synthetic", "z-image-turbo", "--scheme", "fp8"])]

    def bench(*more: str) -> dict:
        return json.loads(subprocess.run([*command, *more], stdout=subprocess.PIPE, check=True).stdout)

    def show(name: str, found: dict) -> None:
        step, load = found["step_s"], found["load_s"]
        print(
            f"{name:5} step {step * 1e3:7.1f} ms ({step / plain['step_s'] - 1:+6.1%})  "
            f"loading {load:5.2f} s ({load - plain['load_s']:+.2f} s)  peak {found['peak_gb']:.1f} GB",
            flush=True,
        )

    plain = bench()
    show("none", plain)
    with tempfile.TemporaryDirectory() as folder:
        for kind in (lora, lokr, loha, dora):
            show(kind.__name__, bench("--lora", str(write(Path(folder) / "a.safetensors", kind, arguments.rank))))


if __name__ == "__main__":
    main()
