"""Other programs' quantized files, as `--transformer` and `--text-encoder`.

The truth is the reference in FP32 on the weights that the file's writer decodes. The measure is that reference's own
error in BF16, with its activations rounded as the layer's format says.
"""

import json
from dataclasses import replace

import pytest
import random_models
import reference_models
import torch
from checkpoints import tensors_of
from dialect_cases import COMFY_FORMATS, ENCODERS, TRANSFORMERS, component_of, config_of, edited
from foreign_files import (
    CONVROT,
    FP8,
    INT8,
    MXFP8,
    NVFP4,
    PREFIX,
    kitchen_layer,
    large_in,
    marker_tensor,
    prefixed,
    renamed,
    stacked,
    write_comfy,
    write_comfy_encoder,
    write_w8a8,
)
from foreign_references import (
    Written,
    assert_picture_matches,
    assert_within_rounding,
    holding,
    linears,
    linocut_decoded,
    pixels,
    reference_stage,
    retrained,
)
from random_models import PROMPT
from safetensors.torch import save_file
from stages import MOST_ERROR, error, linocut_stages, make_inputs, reference_velocity

STAGES = {"transformer": "velocity", "text_encoder": "encoded"}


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
