"""Adapters that are merged into the weights, against the weights that LyCORIS and PEFT make of them."""

import copy
from dataclasses import dataclass, replace

import pytest
import reference_models
import torch
from checkpoints import tensors_of
from foreign_files import (
    CONVROT,
    E5M2,
    FP8,
    INT8,
    MXFP8,
    NVFP4,
    comfy_names,
    large_in,
    prefixed,
    renamed,
    stacked,
    write_comfy,
    write_gguf,
    write_w8a8,
)
from foreign_references import Written, linears, pixels, reference_stage
from programs import assert_refused, linocut, small_image
from random_models import PROMPT
from safetensors.torch import save_file
from stages import MOST_ERROR, error, linocut_stages, make_inputs
from test_lora import QUERY, Adapter, large_layers
from test_memory import Drawing, most_streamed_without_strips
from test_schemes import QUICK

WHOLE = [(r"\.weight$", ".diff"), (r"\.bias$", ".diff_b")]


@dataclass
class Trained:
    """An adapter's tensors, and by how much its trainer then changes each weight."""

    tensors: dict
    changes: dict

    def save(self, path, prefix=""):
        save_file({prefix + name: tensor.detach().contiguous() for name, tensor in self.tensors.items()}, path)
        return path

    def added_to(self, weights, strength=1):
        return weights | {name: weights[name].float() + strength * change for name, change in self.changes.items()}


def linear_of(weight):
    layer = torch.nn.Linear(*reversed(weight.shape), bias=False)
    layer.weight.data = weight.float()
    return layer


@torch.no_grad()
def lycoris(weights, layers, algorithm, **settings):
    """LyCORIS's module for each matrix, with random factors. Its weight is what it makes of the identity."""
    modules = pytest.importorskip("lycoris.wrapper").network_module_dict
    torch.manual_seed(0)
    trained = Trained({}, {})
    for name in layers:
        weight = weights[f"{name}.weight"].float()
        layer = linear_of(weight)
        module = modules[algorithm]("", layer, **{"lora_dim": 4, "alpha": 2} | settings)
        module.apply_to()
        factors = [tensor for key, tensor in module.named_parameters() if key != "dora_scale"]
        for factor in factors:
            factor.normal_()
        product = module.get_diff_weight()[0]
        factors[0] *= 0.2 * weight.norm() / product.norm()
        if settings.get("weight_decompose"):
            module.dora_scale *= 1 + 0.2 * torch.randn_like(module.dora_scale)
        trained.changes[f"{name}.weight"] = layer(torch.eye(weight.shape[1])).T - weight
        trained.tensors |= prefixed(f"{name}.", module.state_dict())
    return trained


@pytest.fixture(scope="module")
def inputs(base):
    return make_inputs(base.pipeline, 20, 10, 14)


@pytest.fixture
def assert_same_as(base, inputs, tmp_path):
    """With the adapter, linocut must compute what it does from these weights."""

    def check(loras, weights, component="transformer", model=base.folder, inputs=inputs, device="cpu", also=None):
        save_file({name: tensor.contiguous() for name, tensor in weights.items()}, tmp_path / "merged.safetensors")
        stage = "velocity" if component == "transformer" else "encoded"
        beside = {"loras": also} if also else {}
        adapted, merged, plain = (
            linocut_stages(model, device, PROMPT, inputs, tmp_path, **given)[stage]
            for given in (
                {"loras": ",".join([*beside.values(), loras])},
                {component: tmp_path / "merged.safetensors"} | beside,
                beside,
            )
        )
        # Both round the same weights to BF16, but for the last bit of their FP32 sums.
        assert error(adapted, merged) < 0.01 and error(plain, merged) > 0.1

    return check


LYCORIS = {
    "lokr-whole": ("lokr", {"full_matrix": True, "factor": 8}),
    "lokr-factored": ("lokr", {"factor": 4}),
    "lokr-both-factored-by-column": (
        "lokr",
        {"decompose_both": True, "weight_decompose": True, "wd_on_out": False, "lora_dim": 2, "alpha": 3},
    ),
    "loha": ("loha", {"rs_lora": True}),
    "loha-by-row": ("loha", {"weight_decompose": True}),
    "dora-by-row": ("lora", {"weight_decompose": True}),
}


@pytest.mark.parametrize("case", LYCORIS)
def test_lycoris(base, assert_same_as, case, tmp_path):
    """In its own names, on every linear layer. A strength scales the whole change, as in ComfyUI."""
    algorithm, settings = LYCORIS[case]
    dense = base.weights()
    trained = lycoris(dense, linears(dense, lambda layer: True), algorithm, **settings)
    trained.tensors = renamed(trained.tensors, (r"\.(?=.*\.(lo[rk][ar]_|hada_|dora_|alpha))", "_"))
    assert_same_as(f"{trained.save(tmp_path / 'a.safetensors', 'lycoris_')}:0.7", trained.added_to(dense, 0.7))


@pytest.mark.parametrize("family", ["z-image", "qwen-image", "mage-flow", "moss-image"])
def test_fused_layers_and_differences_of_each_family(base, family_model, assert_same_as, family, device, tmp_path):
    """A fused layer's columns have one length over all its parts. A Kronecker block may span two parts."""
    name, given = f"{family}-wide", {}
    if family != "z-image":
        given = {"model": family_model(name)}
        given["inputs"] = reference_models.make_inputs(name, reference_models.STAGE_CASES[name]["even"])
    dense = stacked(tensors_of(given.get("model", base.folder) / "transformer"))
    trained = lycoris(
        dense, linears(dense, lambda layer: True), "lokr", factor=4, weight_decompose=True, wd_on_out=False
    )
    vectors = [key for key, tensor in dense.items() if tensor.ndim == 1 and key.endswith((".weight", ".bias"))]
    differences = {key: 0.1 * torch.randn(len(dense[key])) for key in vectors}
    trained = Trained(trained.tensors | renamed(differences, *WHOLE), trained.changes | differences)
    path = trained.save(tmp_path / "a.safetensors", "diffusion_model.")
    assert_same_as(f"{path}:1", trained.added_to(dense), device=device, **given)


@pytest.mark.parametrize("family", ["z-image", "moss-image"])
def test_the_encoder(base, family_model, assert_same_as, family, tmp_path):
    """Its matrices, gains and embeddings, in ComfyUI's names. MOSS-Image's encoder stores each gain less one."""
    name, given = f"{family}-wide", {}
    if family != "z-image":
        given = {"model": family_model(name)}
        given["inputs"] = reference_models.make_inputs(name, reference_models.STAGE_CASES[name]["even"])
    dense = tensors_of(given.get("model", base.folder) / "text_encoder")
    trained = lycoris(dense, linears(dense, lambda layer: ".layers." in f".{layer}"), "loha")
    rest = [key for key in dense if key.endswith(".weight") and key not in trained.changes]
    differences = {key: 0.3 * dense[key].float().std() * torch.randn(dense[key].shape) for key in rest}
    tensors = trained.tensors | renamed(differences, (r"norm\.weight$", "norm.w_norm"), *WHOLE)
    trained = Trained(tensors, trained.changes | differences)
    path = trained.save(tmp_path / "a.safetensors", "text_encoders.qwen.transformer.")
    assert_same_as(f"{path}:-0.8", trained.added_to(dense, -0.8), "text_encoder", **given)


LARGE = r".*\.(attention|feed_forward)\.(to_[qkv]|to_out\.0|w\d)"
PEFT = {
    "dora": ("LoraConfig", {"r": 4, "lora_alpha": 6, "use_dora": True, "alpha_pattern": {r"^layers\..*w\d": 1}}),
    "lokr-whole": ("LoKrConfig", {"r": 99, "alpha": 50, "decompose_factor": 8, "rank_pattern": {"w2": 200}}),
    "loha": ("LoHaConfig", {"r": 4, "alpha": 40}),
    "embedding": ("LoraConfig", {"r": 4, "use_dora": True, "target_modules": ["embed_tokens", "up_proj"]}),
}


@pytest.mark.parametrize("case", PEFT)
@torch.no_grad()
def test_pefts_folder(base, assert_same_as, case, tmp_path):
    peft = pytest.importorskip("peft")
    kind, settings = PEFT[case]
    component = "text_encoder" if case == "embedding" else "transformer"
    config = getattr(peft, kind)(**{"target_modules": LARGE} | settings)
    model = peft.get_peft_model(copy.deepcopy(getattr(base.pipeline, component)), config)
    torch.manual_seed(0)
    for name, tensor in model.named_parameters():
        if tensor.requires_grad:
            noise = torch.randn_like(tensor)
            tensor.data = tensor * (1 + 0.2 * noise) if "magnitude" in name else 0.12 * noise
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=case == "embedding")
    assert_same_as(f"{tmp_path / 'adapter'}:1", model.merge_and_unload().state_dict(), component)


@torch.no_grad()
def test_a_loras_bias_on_layers_that_have_none(base, inputs, device, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, lora_alpha=8, lora_bias=True, target_modules=LARGE.replace("qkv", "qv"))
    pipeline = base.references(transformer=None)[0]
    before = reference_stage(pipeline, "velocity", inputs)
    model = peft.get_peft_model(pipeline.transformer, config)
    torch.manual_seed(0)
    for name, tensor in model.named_parameters():
        if "lora_B" in name:
            tensor.normal_(std=0.2 if name.endswith("bias") else 0.02)
    model.save_pretrained(tmp_path / "adapter")
    exact = reference_stage(pipeline, "velocity", inputs)
    plain, adapted = (
        linocut_stages(base.folder, device, PROMPT, inputs, tmp_path, **given)["velocity"]
        for given in ({}, {"loras": f"{tmp_path / 'adapter'}:1"})
    )
    assert error(before, exact) > 0.1 and error(adapted, exact) < MOST_ERROR * error(plain, before)


@pytest.fixture(scope="module")
def dora(base):
    """It leaves out K, which shares a matrix with Q and V."""
    layers = [layer for layer in large_layers(base) if "to_k" not in layer]
    return lycoris(base.weights(), layers, "lokr", factor=4, weight_decompose=True)


def test_several_beside_a_plain_lora(base, dora, assert_same_as, tmp_path):
    loha = lycoris(base.weights(), large_layers(base), "loha")
    lora = Adapter(base.pipeline.transformer, large_layers(base)).save(tmp_path / "c.safetensors")
    loras = f"{loha.save(tmp_path / 'a.safetensors')}:-1,{dora.save(tmp_path / 'b.safetensors')}:0.5"
    assert_same_as(loras, loha.added_to(dora.added_to(base.weights(), 0.5), -1), also=f"{lora}:0.5")


def quantized(base, form, device, folder):
    """What linocut_stages takes to run the base in this form."""
    dense, path = base.weights(), folder / "quantized"
    if form == "at-load":
        return {"scheme": "fp8"}
    if form in ("int8", "fp8", "fp8-weight-only", "nvfp4"):
        linocut("quantize", "-m", base.folder, "-o", path, "--scheme", form, "--device", device, *QUICK)
        return {"folder": path}
    if form == "w8a8":
        return {"transformer": write_w8a8(path, dense, base.folder / "transformer/config.json").path}
    if form == "gguf":
        kinds = {"w2": "Q8_0", "qkv": "Q4_0", "w1": "Q4_0", "w3": "Q8_0"}
        return {"transformer": write_gguf(path, dense, comfy_names(dense), "lumina2", kinds).path}
    formats = {
        "comfy-8-bit": [FP8, replace(CONVROT, smoothed=True), INT8, MXFP8, E5M2, replace(INT8, weight_only=True)],
        "comfy-4-bit": [NVFP4, NVFP4, NVFP4, replace(NVFP4, weight_only=True)],
    }
    return {"transformer": write_comfy(path, dense, large_in(*formats[form]), fused=form == "comfy-4-bit").path}


@pytest.mark.parametrize(
    "form", ["at-load", "int8", "fp8", "fp8-weight-only", "nvfp4", "w8a8", "comfy-8-bit", "comfy-4-bit", "gguf"]
)
def test_on_quantized_models(base, dora, inputs, form, device, tmp_path):
    """The whole effect is kept, and the error stays near that of the quantized model alone."""
    given = {"folder": base.folder} | quantized(base, form, device, tmp_path)
    plain, adapted = (
        linocut_stages(device=device, prompt=PROMPT, inputs=inputs, scratch=tmp_path, **given, **extra)["velocity"]
        for extra in ({}, {"loras": f"{dora.save(tmp_path / 'a.safetensors')}:1"})
    )
    before, after = (
        reference_stage(base.references(transformer=written)[0], "velocity", inputs)
        for written in (None, Written(None, dora.added_to(base.weights())))
    )
    effect = (after - before).flatten()
    kept = (adapted - plain).flatten() @ effect / effect.square().sum()
    print(f"{kept:.3f} is kept, with an error of {error(adapted, after):.4f} beside {error(plain, before):.4f}")
    assert kept == pytest.approx(1, abs=0.1)
    assert error(adapted, after) < MOST_ERROR * error(plain, before) < error(before, after)


def test_streaming_changes_no_pixel(base, dora, device, tmp_path):
    options = "--transformer", quantized(base, "gguf", device, tmp_path)["transformer"]
    command = small_image(base.folder, *options, "--lora", dora.save(tmp_path / "a.safetensors"), device=device)
    streamed = most_streamed_without_strips(command, tmp_path)
    assert streamed.streamed["transformer"] > 0 and streamed.png == Drawing(command, tmp_path).png


def test_weight_zero_changes_nothing(base, dora, tmp_path):
    drawn = [base.folder, tmp_path, "--quantize", "fp8"]
    assert pixels(*drawn, "--lora", f"{dora.save(tmp_path / 'a.safetensors')}:0") == pixels(*drawn)


@pytest.mark.parametrize(
    "tensors",
    [
        {"lokr_w1": torch.ones(4, 4), "lokr_w2": torch.ones(96, 95)},
        {"lokr_w1": torch.ones(4, 4), "lokr_w2_a": torch.ones(96, 2)},
        {"lokr_w1": torch.ones(4, 4), "lokr_w2": torch.full((96, 96), torch.inf)},
        {"diff": torch.ones(384, 384), "dora_scale": torch.ones(383, 1)},
        {"diff": torch.ones(384, 384, dtype=torch.int32)},
        {"diff": torch.ones(0, 384)},
        {"diff_b": torch.ones(383)},
        {"dora_scale": torch.ones(384, 1)},
        {"oft_blocks": torch.ones(4, 96, 96)},
    ],
    ids="+".join,
)
def test_what_cannot_be_merged_is_refused_by_its_key(base, tensors, tmp_path):
    path = Trained(tensors, {}).save(tmp_path / "faulty.safetensors", f"{QUERY}.")
    assert_refused(small_image(base.folder, "--lora", path, "-o", tmp_path / "a.png"), path.name, QUERY)
