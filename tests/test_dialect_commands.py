"""What is refused in other programs' files, and what `inspect`, `quantize` and `verify` make of them."""

import json
import shutil

import pytest
import torch
from checkpoints import tensors_of
from dialect_cases import QKV, TRANSFORMERS, config_of, edited, gguf, modelopt
from foreign_files import (
    CONVROT,
    FP8,
    NVFP4,
    large_in,
    marker_tensor,
    write_comfy,
)
from foreign_references import (
    is_large,
    linears,
    pixels,
    round_rows,
)
from programs import assert_refused, edit_json, linocut, small_image
from stages import error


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
    path = gguf({"^layers.*w2": "IQ3_S"})(base, tmp_path / "a").path
    assert_refused(small_image(base.folder, "--transformer", path), "IQ3_S", "layers.0.feed_forward.w2")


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
def test_a_value_that_is_not_finite_is_refused(base, file_of, suffix, tmp_path):
    def spoiled(tensors):
        tensor = tensors[f"{QKV}.{suffix}"].clone()
        tensor.view(-1)[-1] = torch.nan
        return {f"{QKV}.{suffix}": tensor}

    path = edited(file_of("comfy-fp8").path, tmp_path / "a.safetensors", spoiled)
    for command in (["verify", path], small_image(base.folder, "--transformer", path, "-o", tmp_path / "a.png")):
        assert_refused(command, path, "layers.0.attention", "finite")
