"""Files of torchao's tensors, bare and in Unsloth's wrapper. torchao's dequantization is the oracle."""

import functools
import json

import pytest
import torch
from decoding import assert_not_decoded, decode
from programs import ROOT
from safetensors.torch import load_file, save_file
from torchao.prototype.mx_formats.mx_tensor import MXTensor, QuantizeTensorToMXKwargs
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, QuantizeTensorToNVFP4Kwargs, per_tensor_amax_to_scale
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
from torchao.quantization import (
    Float8Tensor,
    Int8Tensor,
    IntxUnpackedToInt8Tensor,
    MappingType,
    PerGroup,
    PerRow,
    PerTensor,
)
from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs, QuantizeTensorToInt8Kwargs

OLD = ROOT / "tests/data/torchao-old"
TAG = "unsloth_prequant_transformer_state_dict_v"
BASE = {"base_model_id": "Tongyi-MAI/Z-Image-Turbo", "scheme": "int8", "min_features": 512, "fast_accum": None}
ROTATION = {
    "activation_rotation": "convrot_hadamard_v1",
    "activation_rotation_group": 16,
    "activation_rotation_fqns": ["a"],
}


def weight(rows=200, columns=352):
    """More than one tile of block scales each way, and a whole number of neither."""
    values = torch.randn(rows, columns, generator=torch.manual_seed(0))
    return (values * torch.logspace(-1, 1, rows)[:, None] * torch.logspace(-1, 0, columns)).bfloat16()


def fp8(values, granularity=None, **options):
    dynamic = QuantizeTensorToFloat8Kwargs(hp_value_lb=1e-12)
    return Float8Tensor.from_hp(values, granularity=granularity or PerRow(), **{"act_quant_kwargs": dynamic} | options)


def int8(values, granularity=None, **options):
    dynamic = QuantizeTensorToInt8Kwargs(PerRow())
    return Int8Tensor.from_hp(values, granularity or PerRow(), **{"act_quant_kwargs": dynamic} | options)


def nvfp4(values, **options):
    scale = per_tensor_amax_to_scale(values.abs().max())
    usual = {"per_tensor_scale": scale, "is_swizzled_scales": True, "act_quant_kwargs": QuantizeTensorToNVFP4Kwargs()}
    return NVFP4Tensor.to_nvfp4(values, **usual | options)


def mxfp8(values, elem_dtype=torch.float8_e4m3fn, **options):
    return MXTensor.to_mx(values, elem_dtype, 32, **{"act_quant_kwargs": QuantizeTensorToMXKwargs()} | options)


def altered(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


VARIANTS = {
    "fp8 by row": fp8,
    "fp8 by tensor": lambda w: fp8(w, PerTensor()),
    "fp8 weight_only": lambda w: fp8(w, act_quant_kwargs=None),
    "fp8-e5m2 by row": lambda w: fp8(w, float8_dtype=torch.float8_e5m2),
    "int8 by row": int8,
    "int8 by tensor": lambda w: int8(w, PerTensor()),
    "int8 weight_only": lambda w: int8(w, act_quant_kwargs=None),
    "int8 static": lambda w: int8(w, act_quant_scale=torch.ones(1, 1)),
    "int8 smoothed": lambda w: int8(w, act_pre_scale=torch.logspace(-1, 1, w.shape[1]).bfloat16()),
    "nvfp4 swizzled": nvfp4,
    "nvfp4 in rows": lambda w: nvfp4(w, is_swizzled_scales=False),
    "nvfp4 of one level": lambda w: nvfp4(w, per_tensor_scale=None),
    "nvfp4 static": lambda w: nvfp4(w, act_per_tensor_scale=torch.tensor(0.5)),
    "nvfp4 weight_only": lambda w: nvfp4(w, act_quant_kwargs=None),
    "mxfp8 swizzled": lambda w: mxfp8(w, is_swizzled_scales=True),
    "mxfp8 weight_only": lambda w: mxfp8(w, act_quant_kwargs=None),
}


def dequantized(tensor):
    if type(tensor) is torch.Tensor:
        return tensor.float()
    smoothing = getattr(tensor, "act_pre_scale", None)
    return tensor.dequantize(torch.float32) * (1 if smoothing is None else smoothing.float())


def assert_same(found, expected, name):
    # NVFP4 is a product of three numbers, and two orders of it can differ by two roundings each.
    torch.testing.assert_close(found, expected, rtol=2**-22 if "nvfp4" in name else 0, atol=0)


def save_pickle(folder, tensors, tag=None, metadata=None):
    torch.save({"format": tag, "metadata": metadata, "state_dict": tensors} if tag else tensors, folder / "model.pt")
    return folder / "model.pt"


def save_flattened(folder, tensors, tag=None, metadata=None):
    roots = [name for name in tensors if tag and "." not in name]
    parts, header = flatten_tensor_state_dict({name: tensors[name] for name in tensors if name not in roots})
    if tag:
        parts |= {f"unsloth_root::{name}": tensors[name] for name in roots}
        header |= {
            "unsloth_format": tag,
            "unsloth_metadata": json.dumps(metadata),
            "unsloth_root_tensors": json.dumps(roots),
        }
    save_file(parts, folder / "model.safetensors", header)
    return folder / "model.safetensors"


@pytest.fixture(params=[save_pickle, save_flattened])
def save(request, tmp_path):
    return functools.partial(request.param, tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_values(save, variant):
    tensors = {"a.weight": VARIANTS[variant](weight()), "a.bias": torch.randn(200)}
    description, found = decode(save(tensors))
    assert description["dialect"] == "torchao" and found.keys() == tensors.keys()
    assert description["tensors"]["a.weight"] == {
        "type": variant.split()[0],
        "weight_only": "weight_only" in variant,
        "rotation": 1,
        "smoothed": "smoothed" in variant,
    }
    for name, tensor in tensors.items():
        assert_same(found[name], dequantized(tensor), variant)


@pytest.mark.parametrize("name", ["0.12.pt", "0.13.pt", "0.14.pt", "0.14-flat.safetensors", "0.15.pt"])
def test_older_versions(tmp_path, name):
    description, found = decode(OLD / name, tmp_path)
    expected = load_file(OLD / f"{(OLD / name).stem}-expected.safetensors")
    assert found.keys() == expected.keys()
    for layer, values in expected.items():
        assert_same(found[layer], values, layer)
        assert layer.startswith(description["tensors"][layer]["type"])
        assert description["tensors"][layer]["weight_only"] == ("weight_only" in layer)


def test_codes_stored_by_columns(tmp_path):
    tensor = int8(weight().t().contiguous().t())
    assert not tensor.qdata.is_contiguous()
    found = decode(save_pickle(tmp_path, {"a.weight": torch.nn.Parameter(tensor, requires_grad=False)}))[1]
    assert torch.equal(found["a.weight"], dequantized(tensor))


def test_parts_in_different_shards(tmp_path):
    tensor = nvfp4(weight())
    parts, header = flatten_tensor_state_dict({"a.weight": tensor})
    shards = {name: f"{index}.safetensors" for index, name in enumerate(parts)}
    for name, shard in shards.items():
        save_file({name: parts[name]}, tmp_path / shard, header)
    (index := tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_same(decode(index)[1]["a.weight"], dequantized(tensor), "nvfp4")


REFUSED = {
    "zero point": lambda w: int8(w + 1, mapping_type=MappingType.ASYMMETRIC),
    "group-wise": lambda w: int8(w, PerGroup(32)),
    "blocks of [64,1]": lambda w: fp8(w, PerRow(0)),
    "IntxUnpackedToInt8Tensor": lambda w: IntxUnpackedToInt8Tensor.from_hp(w, (1, 32), torch.int4),
    "other than E4M3": lambda w: mxfp8(w, torch.float8_e5m2),
    "not a matrix": lambda w: fp8(w.view(2, 32, 64)),
}


@pytest.mark.parametrize("word", REFUSED)
def test_refused_tensors(save, word):
    assert_not_decoded(save({"a.weight": REFUSED[word](weight(64, 64))}), word)


def test_parts_must_be_known_and_present(tmp_path):
    extra = altered(fp8(weight()), offset=torch.ones(1))
    assert_not_decoded(save_pickle(tmp_path, {"a.weight": extra}), "a.weight", '"offset"')
    assert_not_decoded(save_pickle(tmp_path, {"a.weight": nvfp4(weight(128, 128)).t()}), "a.weight")
    parts, header = flatten_tensor_state_dict({"a.weight": nvfp4(weight())})
    del parts["a._weight_per_tensor_scale"]
    save_file(parts, tmp_path / "model.safetensors", header)
    assert_not_decoded(tmp_path / "model.safetensors", "a.weight", "parts")


@pytest.mark.parametrize("version", [1, 3])
def test_unsloth(save, version):
    tensors = {"a.weight": (nvfp4 if version == 3 else int8)(weight()), "b.weight": fp8(weight())}
    tensors["x_pad_token"] = torch.randn(1, 8)
    policy = {"nvfp4_policy": {"policy_id": "x", "nvfp4_fqns": ["a"]}} if version == 3 else {}
    description, found = decode(save(tensors, f"{TAG}{version}", BASE | policy | {"torch_version": torch.__version__}))
    assert (description["dialect"], description["base_model"]) == ("unsloth", BASE["base_model_id"])
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert_same(found[name], dequantized(tensor), description["tensors"][name]["type"])


@pytest.mark.parametrize("power", [2, 4])
def test_unsloth_rotates_the_listed_layers(save, power):
    hadamard = functools.reduce(torch.kron, [0.5 - torch.eye(4, dtype=torch.float64).flip(0)] * power)
    tensors = {"a.weight": int8(weight(40, 512)), "b.weight": int8(weight(40, 512))}
    description, found = decode(save(tensors, f"{TAG}2", BASE | ROTATION | {"activation_rotation_group": 4**power}))
    assert [tensor["rotation"] for tensor in description["tensors"].values()] == [4**power, 1]
    stored = dequantized(tensors["b.weight"])
    assert torch.equal(found["b.weight"], stored)
    error = found["a.weight"] - (stored.double().view(-1, 4**power) @ hadamard).view(40, 512)
    assert (error.norm(dim=1) < 1e-6 * stored.norm(dim=1)).all()


@pytest.mark.parametrize(
    ("version", "metadata", "word"),
    [
        (1, ROTATION, "disagree"),
        (2, {}, "disagree"),
        (3, {}, "disagree"),
        (1, {"nvfp4_policy": {"nvfp4_fqns": []}}, "disagree"),
        (3, {"nvfp4_policy": {"nvfp4_fqns": ["a"]}}, "a.weight"),
        (4, {}, f"{TAG}4"),
        (2, ROTATION | {"activation_rotation": "sylvester"}, "convrot_hadamard_v1"),
        (2, ROTATION | {"activation_rotation_group": 32}, "groups of 32"),
        (2, ROTATION | {"activation_rotation_fqns": ["a", "absent"]}, "absent.weight"),
        (2, ROTATION | {"activation_rotation_fqns": []}, "empty"),
    ],
)
def test_unsloth_tag_and_metadata_must_agree(save, version, metadata, word):
    assert_not_decoded(save({"a.weight": int8(weight(8, 64))}, f"{TAG}{version}", BASE | metadata), word)


def test_unsloth_text_encoder(save):
    values = weight().to(torch.float8_e4m3fn)
    description, found = decode(save({"a.weight": values}, "unsloth_prequant_text_encoder_state_dict_v1", BASE))
    assert torch.equal(found["a.weight"], values.float()) and description["base_model"] == ""
