"""Reads and signs checkpoints from the format's description, without linocut."""

import functools
import hashlib
import json

import torch
import xxhash
from safetensors.torch import load_file

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)


def receipt_of(folder):
    return json.loads((folder / "linocut.json").read_text())


def layers_of(folder, component="transformer"):
    return {layer["name"]: layer for layer in receipt_of(folder)["components"][component]["layers"]}


def tensors_of(folder):
    return {name: tensor.clone() for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def rotate(x):
    group = next(size for size in (256, 64, 16, 4) if x.shape[-1] % size == 0)
    step = (torch.ones(4, 4) - 2 * torch.eye(4).flip(0)).double() / 2
    matrix = functools.reduce(torch.kron, [step] * (group.bit_length() // 2))
    return (x.double().unflatten(-1, (-1, group)) @ matrix).flatten(-2)


def decode(tensors, name):
    """A quantized weight's values, still smoothed and rotated."""
    codes, scale = tensors[f"{name}.weight"], tensors[f"{name}.weight_scale"].double()
    if codes.dtype != torch.uint8:
        return codes.double() * scale
    pairs, blocks = codes.split([codes.shape[1] // 9 * 8, codes.shape[1] // 9], dim=1)
    values = E2M1[torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(1).long()]
    return values * blocks.view(torch.float8_e4m3fn).double().repeat_interleave(16, dim=1) * scale


def tensor_checksum(tensor):
    rows = tensor.flatten(1) if tensor.ndim > 1 else tensor.reshape(1, -1)
    hashes = (xxhash.xxh3_64_intdigest(row.tobytes(), seed) for seed, row in enumerate(rows.view(torch.uint8).numpy()))
    return f"{sum(hashes) % 2**64:016x}"


def file_record(path):
    data = path.read_bytes()
    record = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    if path.suffix == ".safetensors":
        record["header"] = xxhash.xxh3_64_hexdigest(data[8 : 8 + int.from_bytes(data[:8], "little")])
        record["tensors"] = {name: tensor_checksum(tensor) for name, tensor in load_file(path).items()}
    return record


def sign(folder, receipt):
    """Writes the receipt with hashes that are right for the files as they now are."""
    files = {name: file_record(folder / name) for name in receipt["files"]}
    text = json.dumps(receipt | {"files": files, "receipt_checksum": "0" * 16})
    (folder / "linocut.json").write_text(text.replace('"' + "0" * 16, '"' + xxhash.xxh3_64_hexdigest(text.encode())))
