"""Writes each fuzzer's first inputs, and a dictionary of the parsers' strings, under a folder."""

import json
import math
import re
import struct
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests/data"

Tensors = dict[str, tuple[str, list[int]]]


def parts(*items: object) -> bytes:
    return b"\n--8<--\n".join(item if isinstance(item, bytes) else json.dumps(item).encode() for item in items)


def header(tensors: Tensors, **metadata: object) -> dict[str, object]:
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    entries: dict[str, object] = {"__metadata__": texts}
    end = 0
    for name, (dtype, shape) in tensors.items():
        begin, end = end, end + math.prod(shape) * {"F32": 4, "BF16": 2}.get(dtype, 1)
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    return entries


def comfy_and_others() -> Iterator[bytes]:
    fp8: Tensors = {"a.weight": ("F8_E4M3", [2, 32]), "a.weight_scale": ("F32", [2, 1])}
    int8 = fp8 | {"a.weight": ("I8", [2, 32]), "a.pre_quant_scale": ("BF16", [32])}
    mxfp8 = fp8 | {"a.weight_scale": ("U8", [128, 4])}
    nvfp4 = mxfp8 | {"a.weight": ("U8", [2, 16]), "a.weight_scale_2": ("F32", [])}
    w4a8: Tensors = {"a.weight": ("I8", [2, 16]), "a.weight_s_rel": ("U8", [2, 2]), "a.weight_s_channel": ("F32", [2])}
    formats = {"float8_e4m3fn": fp8, "int8_tensorwise": int8, "mxfp8": mxfp8, "nvfp4": nvfp4, "asym_w4a8_int8": w4a8}
    yield parts(header({"a.weight": ("F8_E4M3", [4, 256]), "a.weight_scale_inv": ("F32", [2, 2])}), b"")
    for name, tensors in formats.items():
        marker = {"format": name, "convrot": True, "params": {"convrot_groupsize": 16}}
        yield parts(header({"a.comfy_quant": ("U8", [len(parts(marker))])} | tensors), marker)
        yield parts(header(tensors, _quantization_metadata={"layers": {"a": marker}}), b"")
    yield parts(header({"scaled_fp8": ("U8", [2]), "a.weight": fp8["a.weight"], "a.scale_weight": ("F32", [])}), b"")
    yield parts(header(nvfp4, quantization_config={"quant_algo": "NVFP4"}), b"")
    yield parts(header(fp8), b"", {"quantization_config": {"quant_algo": "FP8"}})
    yield parts(header(fp8 | {"a.smooth": ("F32", [32])}), b"", b"", {"quantized_modules": {"a": {"shape": [2, 32]}}})


def safetensors() -> Iterator[bytes]:
    yield (DATA / "torchao-old/0.14-flat.safetensors").read_bytes()
    yield from comfy_and_others()
    rotation = {"activation_rotation": "convrot_hadamard_v1", "activation_rotation_group": 16}
    rotated = rotation | {"activation_rotation_fqns": ["a"], "base_model_id": "a/b"}
    for kind, codes, scales, block, version, described in [
        ("Int8Tensor", "I8", ("F32", [2, 1]), [1, 32], 2, rotated),
        ("NVFP4Tensor", "U8", ("F8_E4M3", [2, 4]), 16, 3, {"nvfp4_policy": {"nvfp4_fqns": ["a"]}}),
        ("MXTensor", "F8_E4M3", ("F8_E8M0", [2, 1]), 32, 1, {}),
    ]:
        tensors = {"a._weight_qdata": (codes, [2, 32]), "a._weight_scale": scales, "unsloth_root::b": ("BF16", [3])}
        metadata = {
            "a.weight": {"_type": kind, "_data": {"block_size": block}, "_tensor_data_names": ["qdata", "scale"]},
            "tensor_names": ["a.weight"],
            "unsloth_format": f"unsloth_prequant_transformer_state_dict_v{version}",
            "unsloth_metadata": described,
        }
        yield parts(header(tensors, **metadata), b"")


def pickle() -> Iterator[bytes]:
    def text(value: str) -> bytes:
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    metadata = b"}(" + text("activation_rotation") + text("convrot_hadamard_v1") + text("activation_rotation_group")
    metadata += b"K\x10" + text("activation_rotation_fqns") + b"]" + text("fp8_row") + b"au"
    wrapper = text("format") + text("unsloth_prequant_transformer_state_dict_v2") + text("metadata") + metadata
    for path in (DATA / "torchao-old").glob("*.pt"):
        yield path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            program, *storages = (archive.read(name) for name in archive.namelist() if "/data" in name)
        yield parts(program, *storages)
        yield parts(program[:2] + b"}(" + wrapper + text("state_dict") + program[2:-1] + b"u.", *storages)


def gguf() -> Iterator[bytes]:
    def field(name: str, layout: str, *values: object) -> bytes:
        return struct.pack(f"<Q{len(name)}s{layout}", len(name), name.encode(), *values)

    keys = field("general.alignment", "II", 4, 64) + field("general.architecture", "IQ3s", 8, 3, b"pig")
    keys += field("tokenizer.ggml.tokens", "IIQQ1s", 9, 8, 1, 1, b"x") + field(
        "comfy.gguf.orig_shape.a", "IIQii", 9, 5, 2, 64, 8
    )
    for kind in (0, 1, 2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 20, 21, 23, 30):
        records = field("a", "IQQIQ", 2, 256, 2, kind, 0) + field("b", "IQIQ", 1, 256, kind, 2048)
        yield b"GGUF" + struct.pack("<IQQ", 3, 2, 4) + keys + records


def tokenizer() -> Iterator[bytes]:
    prompt = "<|im_start|>It's a café, cafe\u0301 and 狐  123\r\n".encode()
    config = (DATA / "format-1/tokenizer/tokenizer_config.json").read_bytes()
    for path in DATA.rglob("tokenizer.json"):
        definition = json.loads(path.read_bytes())
        yield parts(prompt, definition)
        yield parts(prompt, definition, config)
        added = {"added_tokens_decoder": {token["id"]: token for token in definition["added_tokens"]}}
        merges = "\n".join(" ".join(pair) for pair in definition["model"]["merges"]).encode()
        yield parts(prompt, b"", json.loads(config) | added, definition["model"]["vocab"], merges)


def receipt() -> Iterator[bytes]:
    yield (DATA / "format-1/linocut.json").read_bytes()
    layer = {"name": "a", "scheme": "fp8", "error": 0.1, "attention": {"bits": 8, "error_in_8_bits": 0.1}}
    file = {"bytes": 1, "sha256": "0", "header": "0", "tensors": {"a": "0"}}
    small = {"components": {"a": {"quantized_layers": 1, "layers": [layer]}}, "files": {"a/b": file}}
    yield parts(json.loads((DATA / "format-1/linocut.json").read_bytes()) | small)
    variant = {"variant": "a", "adapter": None, "lora": None, "student": None, "source_revision": "1" * 40}
    complete = {"variant": "a", "reload_verified": True, "checkpoint_sha256": {"a.bin": "1" * 64}}
    for count in ({"selected_quantized_linears": 200}, {"conversion": {"selected_linear_count": 200}}):
        yield parts(variant | count, complete, {"revision": "1" * 40, "complete": True})


def request() -> Iterator[bytes]:
    loras = ["a", {"name": "b", "weight": 0.5}]
    yield parts({"prompt": "a", "size": "16x32", "steps": 2, "cfg": 1.5, "seed": 1, "loras": loras}, b"[::1]:80")
    fields = {"prompt": "a", "width": 8.0, "n": 2, "rng": "cuda", "guidance_scale": 0, "uncond_skip_layers": [1]}
    yield parts(fields, b"localhost", b"http://localhost", b"Bearer key")


def main(folder: Path) -> None:
    for seeds in (gguf, pickle, receipt, request, safetensors, tokenizer):
        (corpus := folder / seeds.__name__).mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds()):
            (corpus / f"seed-{index}").write_bytes(seed)
    layers = ("checkpoint", "requests", "tokenizer")
    sources = [path for layer in layers for path in (ROOT / "src" / layer).rglob("*.cpp")]
    words = {word for path in sources for word in re.findall(r'"[\w.:]{2,60}"', path.read_text(), re.ASCII)}
    (folder / "words.dict").write_text("\n".join(sorted(words)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
