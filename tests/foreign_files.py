"""Other programs' quantized files, by their own writers.

Each writer is imported where it is used, so that a machine without it skips only its tests.
"""

import copy
import functools
import json
import re
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from foreign_references import (
    E4M3,
    Arithmetic,
    Written,
    group_for,
    holding,
    is_large,
    linears,
    rotate,
)
from safetensors.torch import save_file
from stages import reference_velocity

PREFIX = "model.diffusion_model."


def renamed(tensors, *rules):
    def rename(name):
        return functools.reduce(lambda name, rule: re.sub(*rule, name), rules, name)

    return {rename(name): tensor for name, tensor in tensors.items()}


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


# ---------------------------------------------------------------------------------------------------- ComfyUI's names

Z_IMAGE_NAMES = [
    (r"attention\.to_out\.0", "attention.out"),
    (r"attention\.norm_([qk])", r"attention.\1_norm"),
    (r"all_(x_embedder|final_layer)\.2-1", r"\1"),
]
FUSED = {
    "attention.qkv": ["attention.to_q", "attention.to_k", "attention.to_v"],  # Z-Image
    "img_mlp.gate_up": ["img_mlp.gate_layer", "img_mlp.proj"],  # Qwen-Image
    "proj.qkv": ["proj.q", "proj.k", "proj.v"],  # MOSS-Image
}


def comfy_names(tensors):
    """From each name in ComfyUI's file to those of the transformer's tensors that it stacks."""
    sources = {name: [name] for name in tensors}
    for whole, parts in FUSED.items():
        for name in [name for name in tensors if f".{parts[0]}." in name]:
            sources[name.replace(parts[0], whole)] = [sources.pop(name.replace(parts[0], part))[0] for part in parts]
    return renamed(sources, *Z_IMAGE_NAMES)


def stacked(tensors, sources=None):
    sources = sources or comfy_names(tensors)
    return {name: torch.cat([tensors[part] for part in parts]) for name, parts in sources.items()}


def original_kl_names(tensors):
    """As in ae.safetensors."""
    last = max(int(match[1]) for name in tensors if (match := re.search(r"up_blocks\.(\d)", name)))
    tensors = renamed(
        tensors,
        (r"up_blocks\.(\d)", lambda match: f"up.{last - int(match[1])}"),
        (r"down_blocks", "down"),
        (r"mid_block\.resnets\.(\d)", lambda match: f"mid.block_{int(match[1]) + 1}"),
        (r"mid_block\.attentions\.0", "mid.attn_1"),
        (r"resnets", "block"),
        (r"samplers\.0", "sample"),
        (r"conv_shortcut", "nin_shortcut"),
        (r"(conv_|group_)(norm)", r"\2"),
        (r"to_out\.0", "proj_out"),
        (r"to_([qkv])", r"\1"),
        (r"^post_quant_conv", "decoder.post_quant_conv"),
        (r"^quant_conv", "encoder.quant_conv"),
    )
    return {name: tensor[..., None, None] if tensor.ndim == 2 else tensor for name, tensor in tensors.items()}


def original_wan_names(tensors):
    """As Wan 2.2's module has them, whose convolutions have a time axis, except in attention and resampling."""
    residual = {"norm1": 0, "conv1": 2, "norm2": 3, "conv2": 6}
    tensors = renamed(
        tensors,
        (r"(resnets\.\d)\.(norm\d|conv\d)", lambda match: f"{match[1]}.residual.{residual[match[2]]}"),
        (r"conv_shortcut", "shortcut"),
        (r"mid_block\.resnets\.(\d)", lambda match: f"middle.{2 * int(match[1])}"),
        (r"mid_block\.attentions\.0", "middle.1"),
        (r"(up|down)_blocks\.(\d)\.resnets", r"\1samples.\2.\1samples"),
        (r"up_blocks\.(\d)\.upsampler", r"upsamples.\1.upsamples.3"),
        (r"down_blocks\.(\d)\.downsampler", r"downsamples.\1.downsamples.2"),
        (r"^post_quant_conv", "conv2"),
        (r"conv_in|^quant_conv", "conv1"),
        (r"norm_out", "head.0"),
        (r"conv_out", "head.2"),
    )
    flat = re.compile(r"resample|middle\.1|gamma|bias")
    return {name: tensor if flat.search(name) else tensor[:, :, None] for name, tensor in tensors.items()}


# ------------------------------------------------------------------------------------------------------ comfy-kitchen

LAYOUTS = {
    "float8_e4m3fn": "TensorCoreFP8Layout",
    "float8_e5m2": "TensorCoreFP8Layout",
    "nvfp4": "TensorCoreNVFP4Layout",
    "mxfp8": "TensorCoreMXFP8Layout",
    "int8_tensorwise": "TensorWiseINT8Layout",
}
GROUPED_BITS = {"w3a8_int8": 3, "asym_w4a8_int8": 4, "w5a8_int8": 5, "w6a8_int8": 6}
ACTIVATIONS = {"float8_e4m3fn": "fp8", "float8_e5m2": None, "nvfp4": "fp8", "mxfp8": "fp8", "int8_tensorwise": "int8"}


@dataclass(frozen=True)
class Comfy:
    format: str
    per_row: bool = False
    rotated: bool = False
    weight_only: bool = False
    smoothed: bool = False
    options: tuple = ()  # pairs, for the writer


FP8, E5M2, NVFP4, MXFP8, INT8 = map(Comfy, LAYOUTS)
INT8_ROWS = replace(INT8, per_row=True)
CONVROT = replace(INT8_ROWS, rotated=True)
W3A8, W4A8, W5A8, W6A8 = (Comfy(format, rotated=True) for format in GROUPED_BITS)


def kitchen():
    return pytest.importorskip("comfy_kitchen.tensor")


def smoothing_for(weight):
    """Seeded by the weight, so that layers which share an input get different vectors."""
    generator = torch.Generator().manual_seed(int(weight[0].double().abs().sum() * 1e6))
    return torch.randn(weight.shape[1], generator=generator).mul(0.6).exp().bfloat16().float()


def kitchen_layer(weight, how):
    """A layer's tensors by suffix, its marker, the weight that comfy-kitchen decodes, and its arithmetic."""
    smoothing = smoothing_for(weight) if how.smoothed else 1.0
    group = group_for(weight.shape[1]) if how.rotated else 0
    marker = {"format": how.format}
    marker |= {"convrot_groupsize": group} if group else {}
    marker |= {"convrot": True} if group and how.format in LAYOUTS else {}
    marker |= {key: value for key, value in how.options if key == "group_size"}
    options = {key: value for key, value in marker.items() if key != "format"} | dict(how.options)
    options |= {"bits": GROUPED_BITS[how.format]} if how.format in GROUPED_BITS else {}
    options |= {"dtype": torch.float8_e5m2} if how.format == "float8_e5m2" else {}
    options |= {"per_channel": True} if how.per_row else {}
    marker |= {"full_precision_matrix_mult": True} if how.weight_only else {}
    layout = LAYOUTS.get(how.format, "AsymW4A8Int8Layout")
    quantized = kitchen().QuantizedTensor.from_float(weight.float() / smoothing, layout, **options)
    tensors = quantized.state_dict("weight") | ({"pre_quant_scale": smoothing.bfloat16()} if how.smoothed else {})
    activations = None if how.weight_only else ACTIVATIONS.get(how.format, "int8")
    arithmetic = Arithmetic(activations, smoothing, group, weight_in_fp8=how.format == "nvfp4")
    return tensors, marker, quantized.dequantize() * smoothing, arithmetic


def marker_tensor(marker):
    return torch.tensor(list(json.dumps(marker).encode()), dtype=torch.uint8)


def write_comfy(path, dense, choose, declared="markers", prefix="", fused=True):
    """`choose` gives a Comfy, or None, for each matrix by its name in the file."""
    sources = comfy_names(dense) if fused else {name: [name] for name in dense}
    tensors, markers, written = stacked(dense, sources), {}, Written(path, dict(dense))
    for layer in linears(tensors, choose):
        stored, markers[layer], weight, arithmetic = kitchen_layer(tensors[f"{layer}.weight"], choose(layer))
        tensors |= prefixed(f"{layer}.", stored)
        parts = sources[f"{layer}.weight"]
        written.weights |= zip(parts, weight.chunk(len(parts)), strict=True)
        written.arithmetic |= {part.removesuffix(".weight"): arithmetic for part in parts}
    metadata = None
    if declared == "markers":
        tensors |= {f"{layer}.comfy_quant": marker_tensor(marker) for layer, marker in markers.items()}
    elif declared == "legacy":
        weight_only = any("full_precision_matrix_mult" in marker for marker in markers.values())
        tensors = renamed(tensors, (r"weight_scale$", "scale_weight"))
        tensors |= {f"{layer}.scale_input": torch.tensor(1.0) for layer in markers}
        tensors["scaled_fp8"] = torch.zeros(2 if weight_only else 0, dtype=E4M3)
    else:
        layers = prefixed(prefix if declared == "prefixed header" else "", markers)
        metadata = {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": layers})}
    save_file({prefix + name: tensor.contiguous() for name, tensor in tensors.items()}, path, metadata)
    return written


def write_comfy_encoder(path, dense, choose, **options):
    """ComfyUI never rounds an encoder's activations, whatever the markers say."""
    return replace(write_comfy(path, dense, choose, prefix="model.", **options), arithmetic={})


def large_in(*formats):
    """For write_comfy: the large layers take these formats in turn."""
    order = {}
    return lambda layer: formats[order.setdefault(layer, len(order)) % len(formats)] if is_large(layer) else None


def write_cast(path, dense, dtype):
    """Norms and biases too, as ComfyUI saves a model that it loaded in FP8."""
    save_file({name: tensor.to(dtype) for name, tensor in stacked(dense).items()}, path)
    weights = {name: tensor.to(dtype).float() for name, tensor in dense.items()}
    return Written(path, weights, dict.fromkeys(linears(dense), Arithmetic("fp8" if dtype == E4M3 else None)))


# ------------------------------------------------------------------------------------------------------ other writers


def write_w8a8(folder, dense, config, shards=2):
    """Its writer is not published. This follows the arithmetic of its loader."""
    tensors, written = dict(dense), Written(folder, dict(dense))
    for layer in linears(dense):
        smooth = smoothing_for(dense[f"{layer}.weight"])
        weight = dense[f"{layer}.weight"].float() * smooth
        scale = weight.abs().amax(1, keepdim=True) / 448
        codes = (weight / scale).to(E4M3)
        tensors |= prefixed(f"{layer}.", {"weight": codes, "weight_scale": scale, "smooth": smooth})
        written.weights[f"{layer}.weight"] = codes.float() * scale / smooth
        written.arithmetic[layer] = Arithmetic("fp8", 1 / smooth)
    folder.mkdir()
    for index in range(shards):  # two part many a weight from its scale
        save_file(dict(sorted(tensors.items())[index::shards]), folder / f"model-{index + 1:05}.safetensors")
    modules = {layer: {"shape": list(dense[f"{layer}.weight"].shape)} for layer in written.arithmetic}
    (folder / "quantization_config.json").write_text(json.dumps({"quantized_modules": modules}))
    (folder / "config.json").write_text(config.read_text())
    return written


def finegrained_layer(weight, tile):
    """A layer's tensors by suffix, and the weight that transformers decodes."""
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(weight_block_size=tile))
    stored = renamed(Fp8Quantize(quantizer).convert({"a.weight": [weight]}), (r"^a\.", ""))
    return stored, Fp8Dequantize(quantizer)._dequantize_one(stored["weight"], stored["weight_scale_inv"]).float()


def write_finegrained(folder, dense, config, tile=(128, 128)):
    """As Qwen's FP8 releases are laid out."""
    tensors, written = dict(dense), Written(folder, dict(dense))
    for layer in linears(dense):
        stored, written.weights[f"{layer}.weight"] = finegrained_layer(dense[f"{layer}.weight"], tile)
        tensors |= prefixed(f"{layer}.", stored)
    folder.mkdir()
    save_file(prefixed("model.", tensors), folder / "model.safetensors")
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": tile}
    (folder / "config.json").write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": settings}))
    return written


def write_modelopt(folder, transformer, dense, inputs, algorithm, skipped=(), **export_options):
    """With its default settings, which quantize the embedders and the modulation too."""
    # ModelOpt 0.49 decorates a function with torch.jit.script, which PyTorch 2.16 no longer has.
    with mock.patch("torch.jit.script", lambda function: function, create=True):
        quantization = pytest.importorskip("modelopt.torch.quantization")
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    model = holding(transformer, Written(None, dense), torch.bfloat16)
    settings = copy.deepcopy(getattr(quantization, f"{algorithm}_DEFAULT_CFG"))
    settings["quant_cfg"] += [{"quantizer_name": pattern, "enable": False} for pattern in skipped]
    quantization.quantize(model, settings, lambda model: reference_velocity(model, inputs))
    export_hf_checkpoint(model, export_dir=folder, **export_options)
    stored, written = model.state_dict(), Written(folder, dict(dense))  # as exported, before any swizzle
    for layer in linears(stored, lambda layer: f"{layer}.weight_scale" in stored):
        packed = (dense[f"{layer}.weight"].shape, torch.float32, stored[f"{layer}.weight"])
        scale, second = stored[f"{layer}.weight_scale"], stored.get(f"{layer}.weight_scale_2")
        if algorithm == "FP8":
            weight = FP8QTensor(*packed).dequantize(scale=scale)
        else:
            weight = NVFP4QTensor(*packed).dequantize(scale=scale, double_scale=second, block_sizes={-1: 16})
        written.weights[f"{layer}.weight"] = weight
        written.arithmetic[layer] = Arithmetic("fp8", weight_in_fp8=algorithm == "NVFP4")
    return written


def torchao_weight(weight, scheme):
    ao = pytest.importorskip("torchao.quantization")
    from torchao.prototype.mx_formats import NVFP4WeightOnlyConfig
    from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

    if granularity := {"fp8-row": ao.PerRow(), "fp8-tensor": ao.PerTensor()}.get(scheme):
        # What the dynamic FP8 config calls. The config itself wants a card.
        activations = QuantizeTensorToFloat8Kwargs(granularity=granularity)
        return ao.Float8Tensor.from_hp(weight, granularity=granularity, act_quant_kwargs=activations)
    configs = {
        "fp8-weight-only": ao.Float8WeightOnlyConfig,
        "int8": ao.Int8DynamicActivationInt8WeightConfig,
        "int8-weight-only": ao.Int8WeightOnlyConfig,
        "nvfp4-weight-only": NVFP4WeightOnlyConfig,
    }
    module = torch.nn.Linear(*reversed(weight.shape), bias=False, device="meta")
    module.weight = torch.nn.Parameter(weight)
    ao.quantize_(module, configs[scheme]())
    return module.state_dict()["weight"]


def torchao_state(path, dense, scheme, group=0):
    """A state dict as torchao leaves it, and what it stands for."""
    state, written = dict(dense), Written(path, dict(dense))
    for layer in linears(dense):
        name = f"{layer}.weight"
        state[name] = torchao_weight(rotate(dense[name].float(), group).bfloat16(), scheme)
        written.weights[name] = rotate(state[name].dequantize(torch.float32), group)
        written.arithmetic[layer] = Arithmetic(None if "weight-only" in scheme else scheme.split("-")[0], group=group)
    return state, written


def write_torchao(path, dense, scheme):
    state, written = torchao_state(path, dense, scheme)
    if path.suffix == ".safetensors":
        from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

        tensors, metadata = flatten_tensor_state_dict(state)
        save_file(tensors, path, metadata)
    else:
        torch.save(state, path)
    return written


def write_torchao_shards(folder, dense, scheme, config):
    state, written = torchao_state(folder, dense, scheme)
    folder.mkdir(parents=True)
    places = {}
    for index in range(2):
        shard, name = dict(list(state.items())[index::2]), f"diffusion_pytorch_model-{index + 1:05}-of-00002.bin"
        torch.save(shard, folder / name)
        places |= dict.fromkeys(shard, name)
    (folder / "diffusion_pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "config.json").write_text(config.read_text())
    return written


def write_unsloth(path, dense, scheme, group=0, base_model="Tongyi-MAI/Z-Image-Turbo"):
    """torchao's tensors, in a wrapper made from its description."""
    state, written = torchao_state(path, dense, scheme, group)
    tag = f"unsloth_prequant_transformer_state_dict_v{2 if group else 1}"
    about = {"base_model_id": base_model, "family": "z-image", "scheme": scheme.split("-")[0]}
    about |= {"fp8_granularity": "per_row"} if scheme == "fp8-row" else {}
    if group:
        about |= {"activation_rotation": "convrot_hadamard_v1", "activation_rotation_group": group}
        about |= {"activation_rotation_fqns": list(written.arithmetic)}
    if path.suffix == ".pt":
        torch.save({"format": tag, "metadata": about, "state_dict": state}, path)
        return written
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    roots = {name: state.pop(name) for name in list(state) if "." not in name}
    tensors, metadata = flatten_tensor_state_dict(state)
    metadata |= {"unsloth_format": tag, "unsloth_metadata": json.dumps(about)}
    metadata |= {"unsloth_root_tensors": json.dumps(list(roots))}
    save_file(tensors | prefixed("unsloth_root::", roots), path, metadata)
    return written


# The package cannot encode these. Each has the index of a block's first FP16 scale, and values that centre the weights.
GGUF_SCALES = {
    "Q2_K": (40, [1, 1.5]),
    "Q3_K": (54, [1]),
    "Q4_K": (0, [1, 7.5]),
    "Q5_K": (0, [1, 15.5]),
    "Q6_K": (104, [1]),
    **dict.fromkeys(["IQ3_S", "IQ4_NL", "IQ4_XS"], (0, [1])),
}


def gguf_blocks(gguf, weight, kind):
    """A type that cannot be encoded gets random blocks of about the weight's spread."""
    if kind.name not in GGUF_SCALES:
        return gguf.quantize(weight.float().numpy(), kind)
    columns, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.RandomState(int(weight[0].double().abs().sum() * 1e6))
    blocks = random.randint(0, 256, (weight.numel() // columns, size), dtype=np.uint8)
    start, scales = GGUF_SCALES[kind.name]
    halves = blocks.view(np.float16)[:, start : start + len(scales)]
    halves[:] = scales
    halves[:] = np.array(scales) * weight.float().std().item() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(weight), -1)


def write_gguf(path, dense, sources, architecture, kinds, vectors=False):
    """`sources` is as comfy_names gives it. `kinds` maps patterns of its names to types, and the first match wins."""
    gguf = pytest.importorskip("gguf")
    writer, written = gguf.GGUFWriter(path, architecture), Written(path, dict(dense))
    for name, tensor in stacked(dense, sources).items():
        kind = next((kind for pattern, kind in kinds.items() if re.search(pattern, name)), None)
        values = tensor.squeeze(0)  # the pad tokens lose their leading 1
        if kind is None or (values.ndim == 1 and not vectors):
            writer.add_tensor(name, values.float().numpy())
            continue
        kind = gguf.GGMLQuantizationType[kind]
        if values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:  # as ComfyUI-GGUF makes it fit
            writer.add_array(f"comfy.gguf.orig_shape.{name}", tuple(values.shape))
            values = values.reshape(-1, 256)
        blocks = gguf_blocks(gguf, values, kind)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        weight = torch.tensor(gguf.dequantize(blocks, kind)).view(tensor.shape)
        written.weights |= zip(sources[name], weight.chunk(len(sources[name])), strict=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return written


def llama_names(encoder):
    """For write_gguf, by the package's own table."""
    gguf = pytest.importorskip("gguf")
    table = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 8)
    return {table.get_name(f"model.{name}", try_suffixes=[".weight"]): [name] for name in encoder}
