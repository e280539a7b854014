"""Other programs' quantized files, as `--transformer` and `--text-encoder`.

The truth is the reference in FP32 on the weights that the file's writer decodes. The measure is that reference's own
error in BF16, with its activations rounded as the layer's format says.
"""

import functools
import json
import shutil
from dataclasses import replace

import pytest
import random_models
import reference_models
import torch
from checkpoints import tensors_of
from foreign_files import (
    CONVROT,
    E5M2,
    FP8,
    INT8,
    INT8_ROWS,
    MXFP8,
    NVFP4,
    PREFIX,
    comfy_names,
    kitchen_layer,
    large_in,
    llama_names,
    marker_tensor,
    prefixed,
    renamed,
    stacked,
    write_cast,
    write_comfy,
    write_comfy_encoder,
    write_gguf,
    write_modelopt,
    write_torchao,
    write_torchao_shards,
    write_unsloth,
    write_w8a8,
)
from foreign_references import (
    E4M3,
    Written,
    assert_picture_matches,
    assert_within_rounding,
    holding,
    is_large,
    linears,
    linocut_decoded,
    pixels,
    reference_stage,
    retrained,
    round_rows,
)
from programs import assert_refused, edit_json, linocut, small_image
from random_models import PROMPT
from safetensors.torch import load_file, save_file
from stages import MOST_ERROR, error, linocut_stages, make_inputs, reference_velocity

QKV = "layers.0.attention.qkv"
STAGES = {"transformer": "velocity", "text_encoder": "encoded"}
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


def gguf_encoder(base, stem):
    dense = base.retrained("text_encoder")
    kinds = {"attn_[qo]|gate": "Q4_K", "attn_k|up": "Q5_K", "attn_v|down|token_embd": "Q6_K"}
    return write_gguf(stem.with_suffix(".gguf"), dense, llama_names(dense), "qwen3", kinds)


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
    "gguf-encoder": gguf_encoder,
}


def component_of(case):
    return "text_encoder" if case in ENCODERS else "transformer"


@pytest.fixture(scope="module")
def file_of(base, tmp_path_factory):
    return functools.cache(lambda case: (TRANSFORMERS | ENCODERS)[case](base, tmp_path_factory.mktemp(case) / "file"))


def assert_stage_matches(base, written, device, scratch, component="transformer"):
    stage, inputs = STAGES[component], make_inputs(base.pipeline, 20, 10, 14)
    found = linocut_stages(base.folder, device, PROMPT * 3, inputs, scratch, **{component: written.path})[stage]
    exact, rounded = (reference_stage(model, stage, inputs) for model in base.references(**{component: written}))
    return assert_within_rounding(found, exact, rounded)


def assert_same_weights(found, expected):
    """To FP32's rounding, in whichever order scales and rotations are applied."""
    for name, weight in expected.items():
        assert found[name].shape == weight.shape, name
        assert (found[name] - weight.float()).abs().max() <= 1e-6 * weight.float().abs().max(), name


# The first is over two tiles of block scales each way, and fills the last of neither. The third needs padding.
@pytest.mark.parametrize("shape", [(288, 352), (256, 512), (120, 72)])
def test_comfy_weights_are_those_that_comfy_kitchen_decodes(shape, tmp_path):
    torch.manual_seed(0)
    weight = torch.randn(shape) * torch.randn(shape[0], 1).exp() * torch.randn(shape[1]).exp()
    weight[5], weight[9, :32] = 0, 0
    tensors, expected = {}, {}
    for name, how in COMFY_FORMATS.items():
        if not (how.smoothed and shape[1] % 16):
            stored, marker, expected[f"{name}.weight"], _ = kitchen_layer(weight, how)
            tensors |= prefixed(f"{name}.", stored | {"comfy_quant": marker_tensor(marker)})
    save_file(tensors, tmp_path / "file.safetensors")
    found = linocut_decoded(tmp_path / "file.safetensors", tmp_path)
    assert_same_weights({name: tensor[: shape[0], : shape[1]] for name, tensor in found.items()}, expected)


@pytest.mark.parametrize("case", [case for case in TRANSFORMERS if case.startswith("modelopt")])
def test_modelopt_weights_are_those_that_it_decodes(file_of, case, tmp_path):
    (path,) = file_of(case).path.parent.rglob("*.safetensors")
    assert_same_weights(linocut_decoded(path, tmp_path), file_of(case).weights)


def test_w8a8_weights_are_those_that_its_loader_multiplies_by(base, tmp_path):
    written = write_w8a8(tmp_path / "a", base.weights(), config_of(base), shards=1)
    assert_same_weights(linocut_decoded(written.path / "model-00001.safetensors", tmp_path), written.weights)


@pytest.mark.parametrize("case", ["comfy-header", "comfy-legacy", "comfy-cast-e4m3", "comfy-cast-e5m2"])
def test_each_way_to_declare_a_comfy_file(file_of, case, tmp_path):
    found = renamed(linocut_decoded(file_of(case).path, tmp_path), (f"^{PREFIX}", ""))
    assert_same_weights(found, stacked(file_of(case).weights))


@pytest.mark.parametrize("case", TRANSFORMERS | ENCODERS)
def test_a_file_costs_what_its_activations_cost(base, file_of, case, device, tmp_path):
    # Where 8-bit activations are due, 16-bit ones would give less.
    assert assert_stage_matches(base, file_of(case), device, tmp_path, component_of(case)) >= 0.55


@pytest.mark.parametrize(
    "transformer, encoder",
    [
        ("w8a8", None),
        ("comfy-convrot", "comfy-encoder-convrot-and-table"),
        ("comfy-nvfp4", None),
        ("modelopt-nvfp4", None),
        ("unsloth-fp8", "torchao-encoder"),
        ("gguf-mixed", "gguf-encoder"),
    ],
)
def test_picture(base, file_of, transformer, encoder, device, tmp_path):
    files = {component_of(case): file_of(case) for case in (transformer, encoder) if case}
    options = [item for name, written in files.items() for item in ("--" + name.replace("_", "-"), written.path)]
    assert_picture_matches(base.references(**files), base.folder, tmp_path / "a.png", *options, device=device)


def with_unlike_scales(base):
    """Z-Image normalizes q, k and the attention's output, so a wrong scale shows only near the norms' epsilon."""
    factors = {"to_q": 1e-3, "to_k": 100, "to_v": 1e-2, "w1": 8, "w3": 1e-3}
    return {
        name: tensor * next((factor for part, factor in factors.items() if f".{part}." in name), 1)
        for name, tensor in base.retrained().items()
    }


@pytest.mark.parametrize(
    "formats",
    [[FP8], [INT8], [NVFP4], [replace(FP8, smoothed=True)], [replace(CONVROT, smoothed=True)], None],
    ids=["fp8", "int8", "nvfp4", "smoothed-fp8", "smoothed-convrot", "w8a8"],
)
def test_layers_that_share_an_input_keep_their_own_scales_and_smoothing(base, formats, device, tmp_path):
    if formats:
        written = write_comfy(tmp_path / "a.safetensors", with_unlike_scales(base), large_in(*formats), fused=False)
    else:
        written = write_w8a8(tmp_path / "a", with_unlike_scales(base), config_of(base))
    assert_stage_matches(base, written, device, tmp_path)


@pytest.mark.parametrize("kept", ["scale", "smoothing"])
def test_the_rule_catches_one_kept_for_all_three(base, kept, tmp_path):
    written = write_w8a8(tmp_path / "a", with_unlike_scales(base), config_of(base))
    stored, inputs = tensors_of(written.path), make_inputs(base.pipeline, 20, 10, 14)
    exact, rounded = (reference_stage(model, "velocity", inputs) for model in base.references(transformer=written))
    for source in ("to_q", "to_k", "to_v"):
        weights = dict(written.weights)
        for layer in linears(weights, lambda layer: layer.endswith(("to_q", "to_k", "to_v"))):
            scale, smooth = (layer[:-4] + source if part == kept else layer for part in ("scale", "smoothing"))
            codes = stored[f"{layer}.weight"].float()
            weights[f"{layer}.weight"] = codes * stored[f"{scale}.weight_scale"] / stored[f"{smooth}.smooth"]
        wrong = reference_stage(base.references(transformer=Written(None, weights))[0], "velocity", inputs)
        assert error(wrong, exact) > MOST_ERROR * error(rounded, exact), source


def edited(source, path, changes):
    tensors = load_file(source)
    tensors |= changes(tensors)
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)
    return path


@pytest.mark.parametrize("case", ["comfy-fp8", "comfy-int8-rows"])
def test_scales_in_any_float_type_and_shape(base, file_of, case, tmp_path):
    def drawn(dtype, reshape):
        def changes(tensors):
            scales = [name for name in tensors if name.endswith("weight_scale")]
            rows = {name: len(tensors[name.removesuffix("_scale")]) for name in scales}
            exact = {name: tensors[name].log2().round().exp2() for name in scales}  # in every type
            return {name: reshape(exact[name], rows[name]).to(dtype).contiguous() for name in scales}

        path = edited(file_of(case).path, tmp_path / "a.safetensors", changes)
        return pixels(base.folder, tmp_path, "--transformer", path)

    expected = drawn(torch.float32, lambda scale, rows: scale)
    assert drawn(torch.bfloat16, lambda scale, rows: scale.flatten()) == expected
    assert drawn(torch.float16, lambda scale, rows: scale.flatten().expand(rows)) == expected
    assert drawn(torch.float64, lambda scale, rows: scale.expand(rows, 1)) == expected


def test_spellings_that_change_nothing(base, file_of, tmp_path):
    def drawn(path):
        return pixels(base.folder, tmp_path, "--transformer", path)

    def respelled(tensors):
        changes = {"norm_final.weight": torch.ones(384)}
        for name, tensor in tensors.items():
            if name.endswith("weight_scale") and tensor.itemsize == 1:
                changes[name] = tensor.view(torch.uint8)
            elif name.endswith("comfy_quant"):
                marker = json.loads(bytes(tensor.tolist()))
                nested = {key: marker.pop(key) for key in list(marker) if key.startswith("convrot")}
                changes[name] = marker_tensor(marker | {"params": nested})
                changes[name.replace("comfy_quant", "input_scale")] = torch.tensor(0.02)
        return changes

    path, formats = tmp_path / "a.safetensors", (NVFP4, CONVROT, MXFP8)
    expected = drawn(write_comfy(path, base.retrained(), large_in(*formats)).path)
    assert drawn(edited(path, tmp_path / "b.safetensors", respelled)) == expected
    write_comfy(path, base.retrained(), large_in(*formats), "prefixed header", PREFIX)
    assert drawn(path) == expected


@pytest.mark.parametrize("how", [NVFP4, MXFP8], ids=["nvfp4", "mxfp8"])
def test_padded_weights_take_their_size_from_the_model(folder_of, how, device, tmp_path):
    folder, path = folder_of("odd"), tmp_path / "a.safetensors"
    written = write_comfy(path, retrained(tensors_of(folder / "transformer")), large_in(how), fused=False)
    pipeline = random_models.load(folder, torch.float32)
    inputs = make_inputs(pipeline, 20, 10, 14)
    exact, rounded = (
        reference_velocity(holding(pipeline.transformer, written, dtype), inputs)
        for dtype in (torch.float32, torch.bfloat16)
    )
    found = linocut_stages(folder, device, PROMPT, inputs, tmp_path, transformer=path)["velocity"]
    assert_within_rounding(found, exact, rounded)


def marker(**fields):
    return lambda tensors: {f"{QKV}.comfy_quant": marker_tensor(fields)}


def without(*suffixes):
    return lambda tensors: {f"{QKV}.{suffix}": None for suffix in suffixes}


def undeclared(tensors):
    return {name: None for name in tensors if name.endswith("comfy_quant")}


def scale_named(suffix):
    return lambda tensors: {f"{QKV}.weight_scale": None, f"{QKV}.{suffix}": tensors[f"{QKV}.weight_scale"]}


FAULTS = {
    "w4a4": ("comfy-int8", marker(format="convrot_w4a4"), "layers.0.attention", "convrot_w4a4"),
    "awq": ("comfy-int8", marker(format="awq_w4a16"), "layers.0.attention", "awq_w4a16"),
    "marker-of-another-type": ("comfy-fp8", marker(format="int8_tensorwise"), QKV),
    "group-not-a-power-of-4": ("comfy-int8", marker(format="int8_tensorwise", convrot=True, convrot_groupsize=32), QKV),
    "group-does-not-divide": ("comfy-int8", marker(format="int8_tensorwise", convrot=True), QKV, 256),
    "marker-not-json": ("comfy-fp8", lambda tensors: {f"{QKV}.comfy_quant": tensors[f"{QKV}.comfy_quant"][:-1]}, QKV),
    "undeclared-i8": ("comfy-convrot", undeclared, "I8"),
    "undeclared-u8": ("comfy-nvfp4", undeclared, "U8"),
    "no-scale": ("comfy-fp8", without("weight_scale"), QKV),
    "no-second-scale": ("comfy-nvfp4", without("weight_scale_2"), QKV),
    "one-layer-unscaled": ("comfy-fp8", lambda tensors: undeclared(tensors) | without("weight_scale")(tensors), QKV),
    "scale-under-another-name": ("comfy-fp8", scale_named("weight_scale_inv"), QKV),
    "unknown-companion": ("comfy-int8", lambda _: {f"{QKV}.weight_zeros": torch.ones(1)}, "weight_zeros"),
    "unknown-scale-in-a-cast": ("comfy-cast-e4m3", lambda _: {f"{QKV}.weight_scale_inv": torch.ones(1)}, "scale_inv"),
    "scale-per-column": ("comfy-fp8", lambda _: {f"{QKV}.weight_scale": torch.ones(384)}, QKV),
    "short-smoothing": ("comfy-smoothed-nvfp4", lambda _: {f"{QKV}.pre_quant_scale": torch.ones(128)}, QKV),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_is_not_understood_is_refused_by_name(base, file_of, fault, tmp_path):
    case, changes, *words = FAULTS[fault]
    path = edited(file_of(case).path, tmp_path / "faulty.safetensors", changes)
    assert_refused(small_image(base.folder, "--transformer", path, "-o", tmp_path / "a.png"), path.name, *words)
    assert list(tmp_path.iterdir()) == [path]


def test_an_ambiguous_modelopt_export_is_refused(base, tmp_path):
    """Nothing records the swizzle, and the scales of these layers have the same shape with it and without."""
    write = modelopt("NVFP4", skipped=["*embedder*", "*final_layer*"], enable_swizzle_layout=True)
    assert_refused(small_image(base.folder, "--transformer", write(base, tmp_path / "a").path), "swizzled")


def test_an_unsupported_gguf_type_is_refused_by_name(base, tmp_path):
    path = gguf({"^layers.*w2": "Q2_K"})(base, tmp_path / "a").path
    assert_refused(small_image(base.folder, "--transformer", path), "Q2_K", "layers.0.feed_forward.w2")


def test_a_w8a8_folder_must_agree_with_its_list(base, file_of, tmp_path):
    folder, layer = shutil.copytree(file_of("w8a8").path, tmp_path / "a"), "layers.0.attention.to_k"
    command, listing = small_image(base.folder, "--transformer", folder), folder / "quantization_config.json"
    modules = json.loads(listing.read_text())["quantized_modules"]
    edit_json(listing, quantized_modules=modules | {layer: {"shape": [384, 128]}})
    assert_refused(command, layer)
    edit_json(listing, quantized_modules={name: value for name, value in modules.items() if name != layer})
    assert_refused(command, layer)
    edit_json(listing, quantized_modules=modules)
    for shard in folder.glob("*.safetensors"):
        edited(shutil.copy(shard, tmp_path / "shard"), shard, lambda _: {f"{layer}.smooth": None})
    assert_refused(command, layer, "smooth")


@pytest.mark.parametrize("case", TRANSFORMERS)
def test_inspect_names_the_dialect_and_weights_stay_packed(file_of, case):
    written = file_of(case)
    report = linocut("inspect", written.path)
    transformer = report["components"]["transformer"]
    assert (report["family"], transformer["dialect"]) == ("Z-Image", case.split("-")[0])
    # Small layers may be widened. Scales for each row, and the vectors in FP32, take a little more.
    small = sum(2 * tensor.numel() for name, tensor in written.weights.items() if not is_large(name))
    on_disk = sum(path.stat().st_size for path in [*written.path.glob("*"), written.path] if path.is_file())
    assert transformer["resident_bytes"] <= 1.05 * on_disk + small


def test_inspect_lists_each_layer_under_its_format(base, tmp_path):
    formats = {"attention.out": FP8, "feed_forward.w2": NVFP4, "feed_forward.w1": CONVROT, "feed_forward.w3": CONVROT}
    path = tmp_path / "a.safetensors"
    write_comfy(path, base.retrained(), lambda layer: formats.get(layer.removeprefix("layers.0.")))
    listed = linocut("inspect", path)["components"]["transformer"]["formats"]
    for word, layer in [("fp8", "attention."), ("nvfp4", "feed_forward.w2"), ("int8", "feed_forward.w1")]:
        (names,) = [names for name, names in listed.items() if word in name]
        assert names[0].startswith(f"layers.0.{layer}") and len(names) == (2 if word == "int8" else 1)


@pytest.mark.parametrize("case", ["comfy-fp8", "comfy-nvfp4"])
def test_loading_takes_little_more_memory_than_stays(base, file_of, case, tmp_path):
    def overhead(path):
        report = linocut("bench", "-m", base.folder, "--transformer", path, "--device", "cpu", *quick)
        return report["load_peak_gb"] - report["weights_gb"]

    def deepened(tensors):
        block = {name.removeprefix("layers.0."): tensors[name] for name in tensors if name.startswith("layers.0.")}
        return {f"layers.{index}.{name}": tensor.clone() for index in range(60) for name, tensor in block.items()}

    quick = ["-W", 16, "-H", 16, "--steps", 1, "--runs", 1]
    deep = edited(file_of(case).path, tmp_path / "deep.safetensors", deepened)
    shutil.copy(config_of(base), tmp_path)
    edit_json(tmp_path / "config.json", n_layers=60)
    assert overhead(deep) - overhead(file_of(case).path) < 0.25 * deep.stat().st_size / 1e9


@pytest.mark.parametrize("case", ["w8a8", "comfy-mixed", "modelopt-nvfp4", "unsloth-convrot", "gguf-q8"])
def test_quantize_takes_a_foreign_source(base, file_of, case, tmp_path):
    written, output = file_of(case), tmp_path / "checkpoint"
    assert linocut("verify", written.path)["passed"]
    linocut("quantize", "-m", base.folder, "--transformer", written.path, "-o", output, "--scheme", "fp8-weight-only")
    stored = tensors_of(output / "transformer")
    for layer in linears(written.weights):
        exact = written.weights[f"{layer}.weight"]
        found = stored[f"{layer}.weight"].float() * stored[f"{layer}.weight_scale"]
        assert error(found, exact) <= 1.1 * error(round_rows(exact.float(), "fp8"), exact) + 2**-9, layer
    pixels(output, tmp_path)


def test_verify_measures_a_foreign_file_against_the_dense_model(base, tmp_path):
    def measured(how):
        path = write_comfy(tmp_path / "a.safetensors", base.weights(), large_in(how)).path
        quick = ["-W", 64, "-H", 64, "--steps", 2, "-p", "a fox", "--device", "cpu"]
        return linocut("verify", path, "--against", base.folder, *quick)["velocity_error"]

    assert 0 < measured(CONVROT) < measured(NVFP4) / 3


@pytest.mark.parametrize("suffix", ["weight", "weight_scale"])
def test_verify_finds_a_value_that_is_not_finite(file_of, suffix, tmp_path):
    def spoiled(tensors):
        tensor = tensors[f"{QKV}.{suffix}"].clone()
        tensor.view(-1)[-1] = torch.nan
        return {f"{QKV}.{suffix}": tensor}

    path = edited(file_of("comfy-fp8").path, tmp_path / "a.safetensors", spoiled)
    assert_refused(["verify", path], "layers.0.attention", "finite")


def test_a_w8a8_folder_of_qwen_image(family_model, device, tmp_path):
    from diffusers import QwenImage21Transformer2DModel

    name, case = "qwen-image-wide", reference_models.STAGE_CASES["qwen-image-wide"]["even"]
    source, inputs = family_model(name) / "transformer", reference_models.make_inputs(name, case)
    written = write_w8a8(tmp_path / "a", retrained(tensors_of(source)), source / "config.json")
    model = QwenImage21Transformer2DModel.from_pretrained(source, dtype=torch.float32)

    @torch.no_grad()
    def velocity(dtype):
        text, latent, time = (inputs[key].to(dtype) for key in ("text", "latent", "time"))
        cells = case.height * case.width
        slots = torch.arange(case.text_rows + cells // 4)[None] >= case.text_rows
        arguments = latent.flatten(1).T[None], text[None], time, [[(1, case.height, case.width)]], slots
        return holding(model, written, dtype)(*arguments).sample[0, -cells:].T

    found = linocut_stages(family_model(name), device, PROMPT, inputs, tmp_path, transformer=written.path)
    assert_within_rounding(found["velocity"], velocity(torch.float32), velocity(torch.bfloat16))


def test_a_mixed_encoder_of_mage_flow(family_model, device, tmp_path):
    from transformers import AutoConfig, Qwen3VLTextModel

    name, path = "mage-flow-wide", tmp_path / "encoder.safetensors"
    source = family_model(name) / "text_encoder"
    stored = renamed(retrained(tensors_of(source)), (r"^model\.(language_model\.)?", ""))
    choose = large_in(NVFP4, NVFP4, FP8, NVFP4, None)
    written = write_comfy_encoder(path, stored, lambda layer: "visual" not in layer and choose(layer))
    written.weights = {key: tensor for key, tensor in written.weights.items() if not key.startswith("visual")}
    model = Qwen3VLTextModel(AutoConfig.from_pretrained(source).text_config).float().eval().requires_grad_(False)

    inputs = reference_models.make_inputs(name, reference_models.STAGE_CASES[name]["even"])
    found = linocut_stages(family_model(name), device, PROMPT, inputs, tmp_path, text_encoder=path)["encoded"]
    tokens, size = (reference_models.expected(name)[f"stages/even/{key}"] for key in ("tokens", "encoded/size"))
    exact, rounded = (
        holding(model, written, dtype)(tokens[None].long()).last_hidden_state.flatten()[-size.item() :]
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert_within_rounding(found, exact, rounded)
