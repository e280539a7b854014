"""A writer for each kind of foreign file that the tests open. The fixture `file_of` runs them."""

from dataclasses import replace

import torch
from foreign_files import (
    CONVROT,
    E5M2,
    FP8,
    INT8,
    INT8_ROWS,
    MXFP8,
    NVFP4,
    PREFIX,
    W4A8,
    W6A8,
    comfy_names,
    large_in,
    llama_names,
    prefixed,
    write_cast,
    write_comfy,
    write_comfy_encoder,
    write_finegrained,
    write_gguf,
    write_modelopt,
    write_torchao,
    write_torchao_shards,
    write_unsloth,
    write_w8a8,
)
from foreign_references import (
    E4M3,
    is_large,
)
from safetensors.torch import load_file, save_file
from stages import make_inputs

QKV = "layers.0.attention.qkv"
COMFY_FORMATS = {
    "fp8": FP8,
    "e5m2": E5M2,
    "nvfp4": NVFP4,
    "mxfp8": MXFP8,
    "int8": INT8,
    "int8-rows": INT8_ROWS,
    "convrot": CONVROT,
    "smoothed-nvfp4": replace(NVFP4, smoothed=True),
    "smoothed-convrot": replace(CONVROT, smoothed=True),
}
WEIGHT_ONLY = [replace(how, weight_only=True) for how in COMFY_FORMATS.values()]


def config_of(base):
    return base.folder / "transformer/config.json"


def comfy(*formats, **options):
    return lambda base, stem: write_comfy(
        stem.with_suffix(".safetensors"), base.retrained(), large_in(*formats), **options
    )


def modelopt(algorithm, **options):
    def write(base, stem):
        inputs = make_inputs(base.pipeline, 8, 4, 4)
        written = write_modelopt(stem, base.pipeline.transformer, base.retrained(), inputs, algorithm, **options)
        if "enable_layerwise_quant_metadata" in options:  # a single file, for ComfyUI
            written.path = (stem / "diffusion_pytorch_model.safetensors").rename(stem.with_suffix(".safetensors"))
        return written

    return write


def one_file(writer, suffix, *arguments):
    return lambda base, stem: writer(stem.with_suffix(suffix), base.retrained(), *arguments)


def gguf(kinds, prefix=""):
    return lambda base, stem: write_gguf(
        stem.with_suffix(".gguf"), base.retrained(), prefixed(prefix, comfy_names(base.retrained())), "lumina2", kinds
    )


def comfy_encoder(choose, **options):
    return lambda base, stem: write_comfy_encoder(
        stem.with_suffix(".safetensors"), base.retrained("text_encoder"), choose, **options
    )


def gguf_encoder(kinds):
    def write(base, stem):
        dense = base.retrained("text_encoder")
        return write_gguf(stem.with_suffix(".gguf"), dense, llama_names(dense), "qwen3", kinds)

    return write


# Each name starts with the dialect that inspect must report.
TRANSFORMERS = {
    "w8a8": lambda base, stem: write_w8a8(stem, base.retrained(), config_of(base)),
    **{f"comfy-{name}": comfy(how) for name, how in COMFY_FORMATS.items()},
    "comfy-weight-only": comfy(*WEIGHT_ONLY),
    "comfy-mixed": comfy(FP8, NVFP4, None, CONVROT, WEIGHT_ONLY[0], MXFP8, E5M2, prefix=PREFIX),
    "comfy-unfused-mixed": comfy(FP8, NVFP4, None, CONVROT, WEIGHT_ONLY[0], MXFP8, fused=False),
    "comfy-every-linear": one_file(write_comfy, ".safetensors", lambda layer: CONVROT),
    "comfy-header": comfy(FP8, CONVROT, NVFP4, declared="header", prefix=PREFIX),
    "comfy-legacy": comfy(FP8, declared="legacy", prefix=PREFIX),
    "comfy-legacy-weight-only": comfy(WEIGHT_ONLY[0], declared="legacy"),
    "comfy-cast-e4m3": one_file(write_cast, ".safetensors", E4M3),
    "comfy-cast-e5m2": one_file(write_cast, ".safetensors", torch.float8_e5m2),
    "modelopt-fp8": modelopt("FP8"),
    "modelopt-nvfp4": modelopt("NVFP4"),
    "modelopt-swizzled-folder": modelopt("NVFP4", enable_swizzle_layout=True),
    "modelopt-unswizzled-file": modelopt("NVFP4", enable_layerwise_quant_metadata=True),
    "modelopt-padded-folder": modelopt("NVFP4", padding_strategy="row_col"),
    "modelopt-swizzled-file": modelopt(
        "NVFP4", enable_swizzle_layout=True, padding_strategy="row_col", enable_layerwise_quant_metadata=True
    ),
    "torchao-fp8-row": one_file(write_torchao, ".pt", "fp8-row"),
    "torchao-fp8-tensor": one_file(write_torchao, ".bin", "fp8-tensor"),
    "torchao-int8": one_file(write_torchao, ".safetensors", "int8"),
    "torchao-int8-weight-only": one_file(write_torchao, ".pt", "int8-weight-only"),
    "torchao-nvfp4-weight-only": one_file(write_torchao, ".pt", "nvfp4-weight-only"),
    "torchao-shards": lambda base, stem: write_torchao_shards(
        stem, base.retrained(), "fp8-weight-only", config_of(base)
    ),
    "unsloth-fp8": one_file(write_unsloth, ".pt", "fp8-row"),
    "unsloth-convrot": one_file(write_unsloth, ".safetensors", "int8", 64),
    "gguf-q8": gguf({r"\.0\.(attention|feed_forward|adaLN)": "Q8_0"}, PREFIX),
    "gguf-mixed": gguf(
        {"^layers.*w2": "Q4_K", "^noise.*w2": "Q5_K", "w2": "Q6_K", "qkv|w1": "Q4_0", "out|w3": "Q8_0", "emb": "F16"}
    ),
    "gguf-small": gguf(
        {"^layers.*w2": "Q2_K", "^noise.*w2": "Q3_K", "w2|out": "Q4_1", "qkv|w1": "Q5_0", "w3|adaLN": "Q5_1"}
    ),
}
ENCODERS = {
    "comfy-encoder-mixed": comfy_encoder(large_in(NVFP4, FP8, None, NVFP4, MXFP8)),
    "comfy-encoder-legacy": comfy_encoder(large_in(FP8), declared="legacy"),
    "comfy-encoder-convrot-and-table": comfy_encoder(lambda layer: CONVROT),
    "comfy-encoder-fp8-table": comfy_encoder(lambda layer: None if is_large(layer) else FP8),
    "torchao-encoder": lambda base, stem: write_torchao(
        stem.with_suffix(".bin"), base.retrained("text_encoder"), "fp8-weight-only"
    ),
    "torchao-encoder-int8": lambda base, stem: write_torchao(
        stem.with_suffix(".bin"), base.retrained("text_encoder"), "int8"
    ),
    "comfy-encoder-w4a8": comfy_encoder(lambda layer: W6A8 if "down" in layer else W4A8),
    "finegrained-encoder": lambda base, stem: write_finegrained(
        stem, base.retrained("text_encoder"), base.folder / "text_encoder/config.json"
    ),
    "gguf-encoder": gguf_encoder({"attn_[qo]|gate": "Q4_K", "attn_k|up": "Q5_K", "attn_v|down|token_embd": "Q6_K"}),
    "gguf-encoder-small": gguf_encoder(
        {"attn_[qk]|gate": "IQ4_XS", "attn_o|up": "Q3_K", "attn_v": "Q5_K", "down": "IQ4_NL", "token_embd": "Q2_K"}
    ),
}


def component_of(case):
    return "text_encoder" if case in ENCODERS else "transformer"


def edited(source, path, changes):
    tensors = load_file(source)
    tensors |= changes(tensors)
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)
    return path
