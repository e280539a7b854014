"""`quantize --format comfy`, read back by comfy-kitchen as ComfyUI builds its layers, and by linocut."""

import copy
import json
import shutil

import pytest
import random_models
import torch
from checkpoints import tensors_of
from foreign_files import CONVROT, FP8, LAYOUTS, comfy_names, kitchen, kitchen_layer, stacked
from foreign_references import Arithmetic, Written, assert_within_rounding, linears, pixels, reference_stage
from programs import assert_refused, linocut
from safetensors.torch import load_file, save_file
from stages import error, linocut_stages, make_inputs, reference_velocity

# What comfy-kitchen itself would write for each scheme.
EQUIVALENTS = {"int8": CONVROT, "fp8": FP8, "fp8-weight-only": FP8}


def export(model, path, scheme, *options):
    return ["quantize", "-m", model, "-o", path, "--format", "comfy", "--scheme", scheme, *options]


def read_with_kitchen(path):
    """The dense tensors that the file stands for, and the marker of each quantized layer."""
    tensors = load_file(path)
    layers = [name.removesuffix(".comfy_quant") for name in tensors if name.endswith(".comfy_quant")]
    markers = {layer: json.loads(bytes(tensors.pop(f"{layer}.comfy_quant").tolist())) for layer in layers}
    for layer, marker in markers.items():
        codes, scale, layout = (
            tensors[f"{layer}.weight"],
            tensors.pop(f"{layer}.weight_scale"),
            LAYOUTS[marker["format"]],
        )
        assert scale.dtype == torch.float32
        assert scale.shape == ((len(codes), 1) if codes.dtype == torch.int8 else ())
        rotation = {key: value for key, value in marker.items() if key.startswith("convrot")}
        params = getattr(kitchen(), layout).Params(scale, torch.float32, tuple(codes.shape), **rotation)
        tensors[f"{layer}.weight"] = kitchen().QuantizedTensor(codes, layout, params).dequantize()
    return tensors, markers


def assert_decodes_to(path, dense, scheme):
    (found, markers), expected = read_with_kitchen(path), stacked(dense)
    assert found.keys() == expected.keys()
    # Nothing reads the text that leaves Mage-Flow's last block.
    assert set(linears(expected)) - set(markers) <= {"transformer_blocks.2.attn.to_add_out"}
    for name, tensor in expected.items():
        if marker := markers.get(name.removesuffix(".weight")):
            assert marker["format"] == EQUIVALENTS[scheme].format
            assert marker["convrot" if scheme == "int8" else "full_precision_matrix_mult"] is True
            assert error(found[name], tensor) <= 1.05 * error(kitchen_layer(tensor, EQUIVALENTS[scheme])[2], tensor), (
                name
            )
        else:
            assert torch.equal(found[name].float(), tensor.float()), name
    return found, markers


@pytest.mark.parametrize("scheme", EQUIVALENTS)
def test_comfy_kitchen_and_linocut_read_the_same_weights(base, scheme, device, tmp_path):
    path, dense = tmp_path / "a.safetensors", base.weights()
    linocut(*export(base.folder, path, scheme, "--device", device))
    assert list(tmp_path.iterdir()) == [path]
    decoded, markers = assert_decodes_to(path, dense, scheme)

    written = Written(path, {})
    for name, parts in comfy_names(dense).items():
        written.weights |= zip(parts, decoded[name].chunk(len(parts)), strict=True)
        if scheme == "int8" and (marker := markers.get(name.removesuffix(".weight"))):
            how = Arithmetic("int8", group=marker.get("convrot_groupsize", 256))
            written.arithmetic |= {part.removesuffix(".weight"): how for part in parts}
    inputs = make_inputs(base.pipeline, 20, 10, 14)
    model = shutil.copytree(base.folder, tmp_path / "model")
    (model / "transformer/diffusion_pytorch_model.safetensors").unlink()
    found = linocut_stages(model, device, "a fox", inputs, tmp_path, transformer=path)["velocity"]
    exact, rounded = (reference_stage(model, "velocity", inputs) for model in base.references(transformer=written))
    assert_within_rounding(found, exact, rounded)


@pytest.mark.parametrize("family", ["qwen-image", "mage-flow", "moss-image"])
def test_other_families(family_model, family, tmp_path):
    model, path = family_model(f"{family}-wide"), tmp_path / "a.safetensors"
    linocut(*export(model, path, "int8"))
    assert_decodes_to(path, tensors_of(model / "transformer"), "int8")
    pixels(model, tmp_path, "--transformer", path)


def test_smoothing_is_folded_for_comfyui_and_unfolded_for_adapters(with_outliers, device, tmp_path):
    path = tmp_path / "a.safetensors"
    linocut(*export(with_outliers, path, "int8", "--device", device))
    pipeline = random_models.load(with_outliers, torch.float32)
    transformer, inputs = pipeline.transformer, make_inputs(pipeline, 20, 16, 16)
    exact, dense = reference_velocity(transformer, inputs), copy.deepcopy(transformer.state_dict())

    decoded, markers = read_with_kitchen(path)
    assert {marker["format"] for marker in markers.values()} == {"int8_tensorwise"}
    as_comfyui = {}
    for name, parts in comfy_names(dense).items():
        as_comfyui |= zip(parts, decoded[name].chunk(len(parts)), strict=True)
    transformer.load_state_dict(as_comfyui)
    assert error(reference_velocity(transformer, inputs), exact) < 0.02

    # An update that is large on the channels which were folded.
    torch.manual_seed(0)
    layer, lora = "layers.1.feed_forward.w1", tmp_path / "lora.safetensors"
    down, up = 1e-3 * torch.randn(4, 384), 0.6 * torch.randn(1024, 4)
    save_file({f"transformer.{layer}.lora_A.weight": down, f"transformer.{layer}.lora_B.weight": up}, lora)
    transformer.load_state_dict(dense | {f"{layer}.weight": dense[f"{layer}.weight"] + up @ down})
    adapted = reference_velocity(transformer, inputs)
    found = linocut_stages(with_outliers, device, "a fox", inputs, tmp_path, transformer=path, loras=f"{lora}:1")
    assert error(found["velocity"], adapted) < error(exact, adapted) / 4


def test_a_dense_export_only_renames(base, tmp_path):
    path = tmp_path / "a.safetensors"
    linocut(*export(base.folder, path, "none"))
    found, expected = load_file(path), stacked(base.weights())
    assert found.keys() == expected.keys() and all(torch.equal(found[name], expected[name]) for name in expected)
    assert pixels(base.folder, tmp_path, "--transformer", path) == pixels(base.folder, tmp_path)


@pytest.mark.parametrize("scheme", ["auto", "fp8-calibrated", "nvfp4"])
def test_a_scheme_without_an_equivalent_is_refused(base, scheme, tmp_path):
    assert_refused(export(base.folder, tmp_path / "a.safetensors", scheme), scheme)
    assert list(tmp_path.iterdir()) == []


def test_the_default_scheme_is_int8(base, tmp_path):
    report = linocut("quantize", "-m", base.folder, "--format", "comfy", "-o", tmp_path / "a.safetensors")
    assert report["components"]["transformer"]["precision"].startswith("int8")


def test_a_file_is_replaced_only_by_force(base, tmp_path):
    path = tmp_path / "a.safetensors"
    path.write_bytes(b"mine")
    assert_refused(export(base.folder, path, "none"), "--force")
    assert path.read_bytes() == b"mine"
    linocut(*export(base.folder, path, "none", "--force"))
    assert load_file(path) and list(tmp_path.iterdir()) == [path]
