"""Times other programs' files, and a LoRA, beside linocut's own checkpoints. Their weights are random.

    python bench/dialects.py FOLDER [CASE ...]

FOLDER is one that tests/test_full_size.py has filled. One file at a time is written, timed and deleted.
FOLDER/fp8 and FOLDER/int8 serve as baselines, and are made for the while if they are missing.
"""

import argparse
import functools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]
E4M3 = torch.float8_e4m3fn
LARGE = re.compile(r"\.(attention\.(to_[qkv]|to_out\.0|qkv|out)|feed_forward\.w\d)\.weight$")
# Bytes in a block, its weights, where its FP16 scales start, and those that give values of about unit variance.
GGUF_BLOCKS = {
    "Q8_0": (34, 32, 0, [1 / 74]),
    "Q4_K": (144, 256, 0, [1 / 258, 7.5 / 258]),
    "Q6_K": (210, 256, 208, [1 / 1370]),
}
LORA_RANK = 32


class Writer:
    """Each method writes one file into a folder. Only shapes are read of the large layers: time depends on no value."""

    def __init__(self, dense: Path, device: str) -> None:
        self.config, self.device = dense / "transformer/config.json", device
        self.small: Tensors = {}
        self.shapes: dict[str, tuple[int, int]] = {}
        for path in dense.glob("transformer/*.safetensors"):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    if LARGE.search(name):
                        rows, columns = file.get_slice(name).get_shape()
                        self.shapes[name.removesuffix(".weight")] = rows, columns
                    else:
                        self.small[name] = file.get_tensor(name).clone()

    def weight(self, rows: int, columns: int) -> torch.Tensor:
        return torch.randn(rows, columns, device=self.device) * columns**-0.5

    def random_bytes(self, rows: int, columns: int) -> torch.Tensor:
        return torch.randint(256, (rows, columns), dtype=torch.uint8, device=self.device)

    def in_comfy_names(self) -> tuple[Tensors, dict[str, tuple[int, int]]]:
        def rename(name: str) -> str:
            name = re.sub(r"all_(x_embedder|final_layer)\.2-1", r"\1", name)
            return re.sub(r"\.norm_([qk])", r".\1_norm", name).replace("to_out.0", "out").replace("to_q", "qkv")

        shapes = {
            rename(layer): (rows * (3 if layer.endswith("to_q") else 1), columns)
            for layer, (rows, columns) in self.shapes.items()
            if not layer.endswith(("to_k", "to_v"))
        }
        return {rename(name): tensor for name, tensor in self.small.items()}, shapes

    @staticmethod
    def save(tensors: Tensors, path: Path) -> Path:
        """Unlike save_file, this takes tensors that share memory, so layers of one shape are made only once."""
        types = {torch.bfloat16: "BF16", torch.float32: "F32", E4M3: "F8_E4M3", torch.int8: "I8", torch.uint8: "U8"}
        ordered, header, end = sorted(tensors.items(), key=lambda item: -item[1].itemsize), {}, 0
        for name, tensor in ordered:
            start, end = end, end + tensor.nbytes
            header[name] = {"dtype": types[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for _, tensor in ordered:
                file.write(tensor.flatten().view(torch.uint8).numpy().data)
        return path

    def comfy(self, folder: Path, form: str) -> Path:
        @functools.cache
        def layer_of(rows: int, columns: int) -> Tensors:
            weight = self.weight(rows, columns)
            marker: dict[str, Any] = {"format": form}
            if form == "float8_e4m3fn":
                scale = weight.abs().max() / 448
                stored = {"weight": (weight / scale).to(E4M3), "weight_scale": scale}
            elif form == "int8_tensorwise":  # rotating Gaussian weights would change nothing about them
                scale = weight.abs().amax(1, keepdim=True) / 127
                stored = {"weight": (weight / scale).round().to(torch.int8), "weight_scale": scale}
                marker |= {"convrot": True, "convrot_groupsize": next(n for n in (256, 64, 16, 4) if columns % n == 0)}
            else:
                blocks = torch.rand(-(-rows // 128) * 128, -(-columns // 64) * 4, device=self.device) * 256 + 192
                stored = {"weight": self.random_bytes(rows, columns // 2), "weight_scale": blocks.to(E4M3)}
                stored["weight_scale_2"] = torch.tensor(columns**-0.5 / 960)
            stored["comfy_quant"] = torch.tensor(list(json.dumps(marker).encode()), dtype=torch.uint8)
            return {suffix: tensor.cpu() for suffix, tensor in stored.items()}

        tensors, shapes = self.in_comfy_names()
        for layer, shape in shapes.items():
            tensors |= {f"{layer}.{suffix}": tensor for suffix, tensor in layer_of(*shape).items()}
        return self.save(tensors, folder / "comfy.safetensors")

    def w8a8(self, folder: Path) -> Path:
        @functools.cache
        def quantized(rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
            weight = self.weight(rows, columns)
            scale = weight.abs().amax(1, keepdim=True) / 448
            return (weight / scale).to(E4M3).cpu(), scale.cpu()

        tensors = dict(self.small)
        for layer, shape in self.shapes.items():
            tensors[f"{layer}.weight"], tensors[f"{layer}.weight_scale"] = quantized(*shape)
            tensors[f"{layer}.smooth"] = torch.rand(shape[1]) + 0.5
        self.save(tensors, folder / "model-00001.safetensors")
        modules = {layer: {"shape": shape} for layer, shape in self.shapes.items()}
        (folder / "quantization_config.json").write_text(json.dumps({"quantized_modules": modules}))
        shutil.copy(self.config, folder)
        return folder

    def torchao(self, folder: Path) -> Path:
        from torchao.quantization import Float8Tensor, PerRow
        from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

        state, activations = dict(self.small), QuantizeTensorToFloat8Kwargs(granularity=PerRow())
        for layer, shape in self.shapes.items():
            weight = self.weight(*shape).bfloat16()
            state[f"{layer}.weight"] = Float8Tensor.from_hp(weight, granularity=PerRow(), act_quant_kwargs=activations)
        torch.serialization.set_crc32_options(False)  # which would take longer than the writing
        torch.save(state, folder / "torchao.pt")
        return folder / "torchao.pt"

    def gguf(self, folder: Path, usual: str, for_w2: str) -> Path:
        import gguf

        @functools.cache
        def blocks_of(kind: str, rows: int, columns: int) -> torch.Tensor:
            size, count, start, scales = GGUF_BLOCKS[kind]
            blocks = self.random_bytes(rows * columns // count, size)
            halves = (torch.tensor(scales, device=self.device) * columns**-0.5).half().view(torch.uint8)
            blocks[:, start : start + len(halves)] = halves
            return blocks.reshape(rows, -1).cpu()

        small, shapes = self.in_comfy_names()
        writer = gguf.GGUFWriter(folder / "a.gguf", "lumina2")
        for name, tensor in small.items():
            if tensor.ndim == 1 or len(tensor) == 1:
                writer.add_tensor(name, tensor.float().numpy())
            else:
                raw = tensor.bfloat16().view(torch.uint8).numpy()
                writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
        for layer, shape in shapes.items():
            kind = "Q8_0" if shape[1] % 256 else for_w2 if layer.endswith("w2") else usual
            blocks = blocks_of(kind, *shape).numpy()
            writer.add_tensor(f"{layer}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType[kind])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return folder / "a.gguf"

    def lora(self, folder: Path) -> Path:
        tensors = {}
        for layer, (rows, columns) in self.shapes.items():
            tensors[f"transformer.{layer}.lora_A.weight"] = self.weight(LORA_RANK, columns).bfloat16()
            tensors[f"transformer.{layer}.lora_B.weight"] = (self.weight(rows, LORA_RANK) / 10).bfloat16()
        save_file(tensors, folder / "lora.safetensors")
        return folder / "lora.safetensors"


# Each case's baseline, and what writes its file. A baseline is linocut's own checkpoint of that scheme.
CASES: dict[str, tuple[str, Callable[[Writer, Path], Path]]] = {
    "comfy-fp8": ("fp8", functools.partial(Writer.comfy, form="float8_e4m3fn")),
    "w8a8": ("fp8", Writer.w8a8),
    "torchao-fp8": ("fp8", Writer.torchao),
    "comfy-nvfp4": ("fp8", functools.partial(Writer.comfy, form="nvfp4")),
    "fp8-lora": ("fp8", Writer.lora),
    "comfy-int8": ("int8", functools.partial(Writer.comfy, form="int8_tensorwise")),
    "int8-lora": ("int8", Writer.lora),
    "gguf-q8": ("dense", functools.partial(Writer.gguf, usual="Q8_0", for_w2="Q8_0")),
    "gguf-q4": ("dense", functools.partial(Writer.gguf, usual="Q4_K", for_w2="Q6_K")),
}
FIGURES = ("step_s", "load_s", "peak_gb")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; each brings its baseline [all]")
    parser.add_argument("--scratch", type=Path, help="for the files [/dev/shm if it has room, else FOLDER]")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--linocut", default="linocut", help="the program")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="of each image")
    parser.add_argument("--size", type=int, default=1024)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not arguments.scratch:
        # At most a checkpoint and one file are there at once, which is less than the dense model and a half.
        needed = 1.5 * sum(path.stat().st_size for path in arguments.folder.glob("dense/*/*"))
        memory = Path("/dev/shm")
        arguments.scratch = memory if memory.is_dir() and shutil.disk_usage(memory).free > needed else arguments.folder
    return arguments


def main() -> None:
    arguments, started = parse_arguments(), time.perf_counter()
    dense = arguments.folder / "dense"
    writer, failed = Writer(dense, arguments.device), []

    def linocut(*words: object) -> dict[str, Any]:
        command = [arguments.linocut, *map(str, words), "--device", arguments.device, "--json"]
        result = subprocess.run(command, capture_output=True, text=True)
        return json.loads(result.stdout) if result.returncode == 0 else {"error": result.stderr.strip()[-300:]}

    def bench(name: str, baseline: dict[str, Any], *model: object) -> dict[str, Any]:
        sizes = "-W", arguments.size, "-H", arguments.size, "--steps", arguments.steps, "--runs", arguments.runs
        report = linocut("bench", "-m", *model, *sizes)
        if "error" in report:
            failed.append(name)
            line = report["error"]
        else:
            report["peak_gb"] -= report["idle_gb"]  # the card also holds this script's CUDA context
            line = "".join(f"{report[figure]:9.4f}" for figure in FIGURES)
            if "step_s" in baseline:
                step, load, peak = ((report[figure], baseline[figure]) for figure in FIGURES)
                line += f"   step {step[0] / step[1] - 1:+.1%}, load {load[0] / load[1]:.2f}x"
                line += f", peak {peak[0] - peak[1]:+.2f} GB"
        print(f"{time.perf_counter() - started:4.0f} s  {name:14}{line}", flush=True)
        return report

    print(" " * 22 + "".join(f"{figure:>9}" for figure in FIGURES), flush=True)
    chosen = {name: case for name, case in CASES.items() if name in (arguments.cases or CASES)}
    for scheme in dict.fromkeys(scheme for scheme, _ in chosen.values()):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            own = arguments.folder / scheme
            if not own.exists():
                own = Path(scratch) / scheme
                if "error" in (report := linocut("quantize", "-m", dense, "-o", own, "--scheme", scheme)):
                    sys.exit(report["error"])
            baseline = bench(scheme, {}, own)
            for name, write in ((name, write) for name, (against, write) in chosen.items() if against == scheme):
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    path = write(writer, Path(folder))
                    torch.cuda.empty_cache()
                    model = (own, "--lora") if name.endswith("lora") else (dense, "--transformer")
                    bench("  " + name, baseline, *model, path)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
