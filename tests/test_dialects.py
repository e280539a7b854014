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
from decoding import assert_not_decoded, decode
from dialect_cases import COMFY_FORMATS, ENCODERS, TRANSFORMERS, component_of, config_of, edited
from foreign_files import (
    CONVROT,
    FP8,
    INT8,
    MXFP8,
    NVFP4,
    PREFIX,
    W3A8,
    W4A8,
    W5A8,
    W6A8,
    comfy_names,
    finegrained_layer,
    kitchen_layer,
    large_in,
    marker_tensor,
    prefixed,
    renamed,
    stacked,
    write_comfy,
    write_comfy_encoder,
    write_gguf,
    write_w8a8,
)
from foreign_references import (
    E4M3,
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
from plain_transformers import load, velocities_with
from programs import assert_refused, linocut, small_image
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


def uneven_weight(rows, columns):
    torch.manual_seed(0)
    return torch.randn(rows, columns) * torch.randn(rows, 1).exp() * torch.randn(columns).exp()


def test_weights_of_three_to_six_bits_are_those_that_comfy_kitchen_decodes(tmp_path):
    variants = [{"group_size": 4}, {"group_size": 64}, {"codebook": False}, {"scale_dtype": torch.float32}]
    formats = [W3A8, W4A8, W5A8, W6A8, replace(W6A8, options=(("group_size", 32),))]
    formats += [replace(W4A8, options=tuple(options.items())) for options in variants]
    tensors, expected = {}, {}
    for index, how in enumerate(formats):
        weight = uneven_weight(80, 320 if index % 2 else 512)
        stored, marker, expected[f"{index}.weight"], _ = kitchen_layer(weight, how)
        tensors |= prefixed(f"{index}.", stored | {"comfy_quant": marker_tensor(marker)})
    tensors["1.weight_s_rel"] = tensors["1.weight_s_rel"].view(torch.uint8)
    save_file(tensors, tmp_path / "file.safetensors")
    description, found = decode(tmp_path / "file.safetensors")
    assert {tensor["type"] for tensor in description["tensors"].values()} == {"int8"}
    assert found.keys() == expected.keys()
    assert_same_weights(found, expected)


def test_a_w4a8_transformer_runs_as_rotated_int8(base, device, tmp_path):
    written = write_comfy(tmp_path / "a.safetensors", base.retrained(), large_in(W4A8, W4A8, CONVROT))
    assert assert_stage_matches(base, written, device, tmp_path) >= 0.55
    assert "w4a8-rotated" in linocut("inspect", written.path)["components"]["transformer"]["formats"]


def test_fp8_tiles_are_those_that_transformers_decodes(tmp_path):
    tiles = {"usual": (128, 128), "wide": (64, 256), "narrow": (32, 32), "rows": (1, 512), "whole": (384, 512)}
    tensors, expected = {}, {}
    for name, tile in tiles.items():
        stored, expected[f"{name}.weight"] = finegrained_layer(uneven_weight(384, 512), tile)
        tensors |= prefixed(f"{name}.", stored | {"activation_scale": torch.ones(())})
    exponents = torch.randint(110, 130, (3, 4), dtype=torch.uint8)
    powers = exponents.view(torch.float8_e8m0fnu)
    for name, scales in {"bytes": exponents, "e8m0": powers, "bf16": powers.bfloat16()}.items():
        tensors |= {f"{name}.weight": tensors["usual.weight"].clone(), f"{name}.weight_scale_inv": scales.clone()}
        expected[f"{name}.weight"] = tensors["usual.weight"].float() * powers.float().kron(torch.ones(128, 128))
    save_file(tensors, tmp_path / "file.safetensors")
    description, found = decode(tmp_path / "file.safetensors")
    assert (description["dialect"], description["tensors"]["usual.weight"]["type"]) == ("finegrained", "fp8-blocks")
    assert found.keys() == expected.keys()
    for name, weight in expected.items():
        assert torch.equal(found[name], weight), name


def w4a8_tensors():
    stored, marker, _, _ = kitchen_layer(uneven_weight(16, 256), W4A8)
    return stored | {"comfy_quant": marker_tensor(marker)}


def tiled_tensors():
    return finegrained_layer(uneven_weight(384, 256), (128, 128))[0]


DAMAGE = {
    "no group scales": (w4a8_tensors, {"a.weight_s_rel": None}, "weight_s_rel"),
    "no row scales": (w4a8_tensors, {"a.weight_s_channel": None}, "weight_s_channel"),
    "too few groups": (w4a8_tensors, {"a.weight_s_rel": torch.ones(16, 8)}, "groups"),
    "a short codebook": (w4a8_tensors, {"a.weight_codebook": torch.ones(8)}, "16 floats"),
    "a NaN in a group": (w4a8_tensors, {"a.weight_s_rel": torch.full((16, 16), torch.nan).to(E4M3)}, "finite"),
    "ragged tiles": (tiled_tensors, {"a.weight_scale_inv": torch.ones(2, 2)}, "whole tile"),
    "a NaN in a tile": (tiled_tensors, {"a.weight_scale_inv": torch.full((3, 2), torch.nan)}, "finite"),
    "a layer without tiles": (tiled_tensors, {"b.weight": torch.ones(4, 4).to(E4M3)}, "b.weight_scale_inv"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damaged_groups_and_tiles_are_refused(case, tmp_path):
    make, changes, word = DAMAGE[case]
    tensors = prefixed("a.", make()) | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, tmp_path / "a.safetensors")
    assert_not_decoded(tmp_path / "a.safetensors", word)


def bundled_layer(way):
    """The tensors of a component of one layer, what a header says of them, and the weight."""
    weight = uneven_weight(128, 256).flip(0) * len(way)
    if way in ("dense", "cast"):
        stored = weight.to(E4M3 if way == "cast" else torch.bfloat16)
        return {"layers.0.weight": stored}, None, stored.float()
    if way == "tiles":
        stored, weight = finegrained_layer(weight, (128, 128))
        return prefixed("layers.0.", stored), None, weight
    stored, marker, weight, _ = kitchen_layer(weight, CONVROT if way in ("marker", "header") else FP8)
    tensors = prefixed("layers.0.", stored | ({"comfy_quant": marker_tensor(marker)} if way == "marker" else {}))
    if way.startswith("legacy"):
        flag = {"scaled_fp8": torch.zeros(2 if way.endswith("weight-only") else 0, dtype=E4M3)}
        tensors = renamed(tensors, ("weight_scale", "scale_weight")) | flag
    return tensors, marker if way == "header" else None, weight


@pytest.mark.parametrize(
    "ways",
    [
        ("header", "dense", "dense"),
        ("dense", "header", "dense"),
        ("dense", "dense", "header"),
        ("legacy", "legacy-weight-only", "cast"),
        ("legacy-weight-only", "legacy", "dense"),
        ("undeclared", "cast", "dense"),
        ("marker", "tiles", "undeclared"),
    ],
    ids="+".join,
)
def test_each_component_of_an_all_in_one_file_has_its_own_dialect(ways, tmp_path):
    tensors, expected, metadata = {}, {}, None
    for prefix, way in zip([PREFIX, "text_encoders.qwen3_4b.transformer.model.", "vae."], ways, strict=True):
        stored, marker, expected[f"{prefix}layers.0.weight"] = bundled_layer(way)
        tensors |= prefixed(prefix, stored)
        metadata = {"_quantization_metadata": json.dumps({"layers": {"layers.0": marker}})} if marker else metadata
    save_file(tensors, tmp_path / "a.safetensors", metadata)
    description, found = decode(tmp_path / "a.safetensors")
    assert found.keys() == expected.keys()
    assert_same_weights(found, expected)
    weight_only = [description["tensors"][name]["weight_only"] for name in expected]
    assert weight_only == [way in ("legacy-weight-only", "tiles") for way in ways]


def test_tensors_that_are_no_weights_change_nothing(base, tmp_path):
    def drawn(transformer, encoder):
        save_file(prefixed(PREFIX, stacked(base.retrained())) | transformer, tmp_path / "a.safetensors")
        save_file(prefixed("model.", base.retrained("text_encoder")) | encoder, tmp_path / "b.safetensors")
        files = "--transformer", tmp_path / "a.safetensors", "--text-encoder", tmp_path / "b.safetensors"
        return pixels(base.folder, tmp_path, *files)

    transformer = {f"{PREFIX}layers.0.attention.comfy_attention.config": marker_tensor({"attention": "sdpa"})}
    transformer |= {"model_sampling.sigmas": torch.linspace(0, 1, 1000)}
    encoder = {"logit_scale": torch.tensor(4.6), "model.embeddings.position_ids": torch.arange(77)}
    encoder |= {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(64), "spiece_model": marker_tensor("a")}
    assert drawn(transformer, encoder) == drawn({}, {})


@pytest.mark.parametrize("name", ["v_pred", "__x0__", "layers.0.attention.qk_logit_scale"])
def test_an_unknown_tensor_that_could_change_the_picture_is_refused(base, name, tmp_path):
    save_file(stacked(base.weights()) | {name: torch.ones(0)}, tmp_path / "a.safetensors")
    assert_refused(small_image(base.folder, "--transformer", tmp_path / "a.safetensors"), name)


def test_a_gguf_with_quantized_vectors_and_reshaped_matrices(base, device, tmp_path):
    dense, kinds = base.retrained(), {"qkv|w1": "Q4_K", "w3": "Q3_K", "w2": "IQ4_XS", ".": "Q8_0"}
    written = write_gguf(tmp_path / "a.gguf", dense, comfy_names(dense), "lumina2", kinds, vectors=True)
    assert_stage_matches(base, written, device, tmp_path)


def test_a_gguf_matrix_of_another_size_is_not_taken_for_a_padded_one(base, tmp_path):
    dense = base.weights() | {"layers.0.feed_forward.w2.weight": torch.randn(512, 1024)}
    written = write_gguf(tmp_path / "a.gguf", dense, comfy_names(dense), "lumina2", {"w2": "Q4_K"})
    assert_refused(small_image(base.folder, "--transformer", written.path), "layers.0.feed_forward.w2", "[512, 1024]")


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
                nested = {key: int(marker.pop(key)) for key in list(marker) if key.startswith("convrot")}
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
    name, case = "qwen-image-wide", reference_models.STAGE_CASES["qwen-image-wide"]["even"]
    source, inputs = family_model(name) / "transformer", reference_models.make_inputs(name, case)
    written = write_w8a8(tmp_path / "a", retrained(tensors_of(source)), source / "config.json")
    found = linocut_stages(family_model(name), device, PROMPT, inputs, tmp_path, transformer=written.path)
    assert_within_rounding(found["velocity"], *velocities_with(load(name, family_model(name)), written, inputs))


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
