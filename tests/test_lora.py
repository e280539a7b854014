"""`--lora` against PEFT. What is compared is the effect: the output with the adapter less the output without it."""

import copy
from dataclasses import replace

import plain_transformers
import pytest
import reference_models
import torch
from checkpoints import decode, layers_of, tensors_of
from diffusers import ZImagePipeline
from foreign_files import (
    CONVROT,
    FP8,
    INT8,
    MXFP8,
    NVFP4,
    Z_IMAGE_NAMES,
    comfy_names,
    large_in,
    prefixed,
    renamed,
    write_comfy,
    write_comfy_encoder,
    write_gguf,
    write_w8a8,
)
from foreign_references import (
    Arithmetic,
    Written,
    assert_picture_matches,
    assert_within_rounding,
    group_for,
    linears,
    pixels,
    reference_stage,
    retrained,
    rotate,
)
from plain_schemes import first_of
from programs import assert_refused, linocut, small_image
from random_models import PROMPT
from safetensors.torch import load_file, save_file
from stages import MOST_DB_LOST, error, linocut_stages, make_inputs, psnr
from test_schemes import QUICK

QUERY = "layers.0.attention.to_q"
KOHYA = [(r"lora_A", "lora_down"), (r"lora_B", "lora_up"), (r"\.(?=.*\.(lora_|alpha))", "_")]


class Adapter:
    """Random factors for these layers of a model, which PEFT applies and writes. At scale 1 they add half a weight."""

    def __init__(self, model, layers, seed=0, **settings):
        self.peft = pytest.importorskip("peft")
        settings = {"r": 4, "lora_alpha": 4} | settings
        self.config = self.peft.LoraConfig(target_modules=layers, **settings)
        self.model, generator = self.peft.get_peft_model(copy.deepcopy(model), self.config), torch.Generator()
        generator.manual_seed(seed)
        for name, factor in self.model.named_parameters():
            if ".lora_" in name:
                values = torch.randn(factor.shape, generator=generator) * (0.5 / factor.shape[1]) ** 0.5
                factor.data = values.bfloat16().float()
        self.factors = renamed(self.peft.get_peft_model_state_dict(self.model), (r"^base_model\.model\.", ""))

    def save(self, path, prefix="transformer."):
        save_file(prefixed(prefix, self.factors), path)
        return path

    def apply(self, model, weight=1.0, name="default"):
        dtype = model.dtype
        self.peft.inject_adapter_in_model(self.config, model, name)
        assert not self.peft.set_peft_model_state_dict(model, self.factors, name).unexpected_keys
        for module in (module for module in model.modules() if isinstance(module, self.peft.tuners.lora.LoraLayer)):
            module.set_adapter(list(module.scaling))  # adding one turns the others off
            if name in module.scaling:
                module.scaling[name] *= weight
                for factor in (module.lora_A[name], module.lora_B[name]):
                    factor.to(dtype)
        model.eval().requires_grad_(False)


def large_layers(base):
    return linears(base.weights())


def every_layer(base):
    return linears(base.weights(), lambda layer: True)


@pytest.fixture(scope="module")
def adapter(base):
    return Adapter(base.pipeline.transformer, every_layer(base))


@pytest.fixture
def assert_effect_matches(base, tmp_path):
    def check(device, loras, applied, written=None, component="transformer", model=base.folder, inputs=None):
        """`loras` is what linocut is given, and `applied` lists the same as adapters and weights."""
        stage = "velocity" if component == "transformer" else "encoded"
        inputs = inputs or make_inputs(base.pipeline, 20, 10, 14)
        given = {component: written.path} if written and written.path else {}
        adapted, plain = (
            linocut_stages(model, device, PROMPT * 3, inputs, tmp_path, **given, **extra)[stage]
            for extra in ({"loras": loras}, {})
        )
        effects = []
        for pipeline in base.references(**{component: written}):
            before = reference_stage(pipeline, stage, inputs)
            for index, (adapter, weight) in enumerate(applied):
                adapter.apply(getattr(pipeline, component), weight, f"number{index}")
            effects.append(reference_stage(pipeline, stage, inputs) - before)
        assert_within_rounding(adapted - plain, *effects)

    return check


@pytest.mark.parametrize(
    "settings",
    [
        {"lora_alpha": 2},
        {"r": 9, "lora_alpha": 2, "use_rslora": True},
        {"rank_pattern": {"to_k": 7, "w2": 33}, "alpha_pattern": {"to_v": 1, "layers.0.feed_forward.w2": 16}},
    ],
    ids=["alpha", "rslora", "patterns"],
)
@pytest.mark.parametrize("writer", ["peft", "diffusers"])
def test_each_writers_settings(base, assert_effect_matches, writer, settings, tmp_path):
    adapter = Adapter(base.pipeline.transformer, large_layers(base), **settings)
    if writer == "peft":
        adapter.model.save_pretrained(tmp_path / "lora")
    else:
        ZImagePipeline.save_lora_weights(
            tmp_path / "lora", adapter.factors, transformer_lora_adapter_metadata=adapter.config.to_dict()
        )
    (path,) = (tmp_path / "lora").glob("*.safetensors")
    assert_effect_matches("cpu", f"{path}:1", [(adapter, 1)])


@pytest.mark.parametrize(
    "pattern", ["adaLN", "t_embedder", "x_embedder", "cap_embedder", "2-1.linear", "to_k", "context_refiner"]
)
def test_any_linear_alone(base, assert_effect_matches, pattern, device, tmp_path):
    adapter = Adapter(base.pipeline.transformer, [layer for layer in every_layer(base) if pattern in layer])
    assert_effect_matches(device, f"{adapter.save(tmp_path / 'a.safetensors')}:2", [(adapter, 2)])


def test_several_with_their_own_weights(base, adapter, assert_effect_matches, device, tmp_path):
    other = Adapter(
        base.pipeline.transformer, [layer for layer in large_layers(base) if "w3" not in layer], 1, r=5, lora_alpha=5
    )
    loras = f"{adapter.save(tmp_path / 'a.safetensors')}:0.7,{other.save(tmp_path / 'b.safetensors')}:-0.5"
    assert_effect_matches(device, loras, [(adapter, 0.7), (other, -0.5)])


def fused(factors):
    """In ComfyUI's names. Stacked layers take their A's stacked, and a block-diagonal B."""
    joins = {"lora_A": torch.cat, "lora_B": lambda parts: torch.block_diag(*parts)}
    return {
        name: joins[name.split(".")[-2]]([factors[part] for part in parts])
        for name, parts in comfy_names(factors).items()
    }


def with_alpha(factors, ratio):
    """The same adapter, if the ratio is a power of two."""
    tensors = {name: factor / ratio if "lora_B" in name else factor for name, factor in factors.items()}
    ranks = {name.removesuffix("lora_A.weight"): len(factor) for name, factor in factors.items() if "lora_A" in name}
    return tensors | {f"{layer}alpha": torch.tensor(rank * ratio) for layer, rank in ranks.items()}


NAMINGS = {
    "bare": dict,
    "peft": lambda factors: prefixed("base_model.model.", factors),
    "default": lambda factors: renamed(factors, (r"\.weight$", ".default.weight")),
    "comfy": lambda factors: prefixed("diffusion_model.", renamed(factors, *Z_IMAGE_NAMES)),
    "comfy-with-diffusers-names": lambda factors: prefixed("diffusion_model.", factors),
    "down-and-up": lambda factors: prefixed("diffusion_model.", renamed(with_alpha(factors, 0.25), *KOHYA[:2])),
    "kohya": lambda factors: prefixed("lora_unet_", renamed(with_alpha(factors, 0.5), *KOHYA)),
    "kohya-with-comfy-names": lambda factors: NAMINGS["kohya"](renamed(factors, *Z_IMAGE_NAMES)),
    # Each of these holds the update twice. Where the two differ, the separate layers count.
    "fused-too": lambda factors: NAMINGS["kohya"](
        {name: 2 * factor for name, factor in fused(factors).items()} | factors
    ),
    "kohya-too": lambda factors: NAMINGS["peft"](factors) | NAMINGS["kohya-with-comfy-names"](factors),
    "down-and-up-too": lambda factors: factors | renamed(factors, *KOHYA[:2]),
    "dots": lambda factors: renamed(
        with_alpha(factors, 0.5), (r"to_([qkv])\.lora", r"to.\1.lora"), ("lora_A", "lora.down"), ("lora_B", "lora.up")
    ),
    "bf16": lambda factors: {name: factor.bfloat16() for name, factor in factors.items()},
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_every_naming_draws_the_same(base, adapter, naming, tmp_path):
    tensors = NAMINGS[naming](adapter.factors)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "b.safetensors")
    expected = pixels(base.folder, tmp_path, "--lora", adapter.save(tmp_path / "a.safetensors"))
    assert pixels(base.folder, tmp_path, "--lora", tmp_path / "b.safetensors") == expected


@pytest.mark.parametrize("naming", ["comfy", "kohya"])
def test_a_fused_qkv(adapter, assert_effect_matches, naming, device, tmp_path):
    save_file(NAMINGS[naming](fused(adapter.factors)), tmp_path / "a.safetensors")
    assert_effect_matches(device, f"{tmp_path / 'a.safetensors'}:1", [(adapter, 1)])


@pytest.mark.parametrize("prefix", ["text_encoder.", "text_encoder.model.", "lora_te_", "lora_te_model_"])
def test_the_text_encoder(base, assert_effect_matches, prefix, device, tmp_path):
    """Its last layer never runs, and has factors all the same."""
    dense, path = base.weights("text_encoder"), tmp_path / "a.safetensors"
    adapter = Adapter(base.pipeline.text_encoder, linears(dense))
    save_file(prefixed(prefix, renamed(adapter.factors, *(KOHYA if "_te_" in prefix else []))), path)
    written = (
        write_comfy_encoder(tmp_path / "b.safetensors", retrained(dense), large_in(CONVROT))
        if "model" in prefix
        else None
    )
    assert_effect_matches(device, f"{path}:0.8", [(adapter, 0.8)], written, "text_encoder")


@pytest.mark.parametrize("scheme", ["auto", "int8", "fp8", "fp8-calibrated", "fp8-weight-only", "nvfp4"])
def test_on_each_scheme(base, adapter, assert_effect_matches, scheme, device, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    options = "--scheme", scheme, "--attention-budget", 0  # the reference's attention has 16 bits
    linocut("quantize", "-m", base.folder, "-o", checkpoint, *options, "--device", device, *QUICK)
    stored, layers, written = (
        tensors_of(checkpoint / "transformer"),
        layers_of(checkpoint),
        Written(None, base.weights()),
    )
    for layer in large_layers(base):
        if (chosen := layers[first_of(layer, layers)]["scheme"]) != "none":
            weight, rotated = decode(stored, layer).float(), chosen in ("int8", "nvfp4")
            smoothing = stored.get(f"{first_of(layer, layers)}.pre_quant_scale", torch.tensor(1)).float()
            activations = None if chosen == "fp8-weight-only" else "int8" if rotated else "fp8"
            how = written.arithmetic[layer] = Arithmetic(activations, smoothing, rotated * group_for(weight.shape[1]))
            written.weights[f"{layer}.weight"] = rotate(weight, how.group) * smoothing
    assert_effect_matches(
        device, f"{adapter.save(tmp_path / 'a.safetensors')}:1", [(adapter, 1)], written, model=checkpoint
    )


@pytest.mark.parametrize("dialect", ["w8a8", "comfy", "gguf"])
def test_on_foreign_files(base, adapter, assert_effect_matches, dialect, device, tmp_path):
    dense = base.retrained()
    if dialect == "w8a8":
        written = write_w8a8(tmp_path / "b", dense, base.folder / "transformer/config.json")
    elif dialect == "comfy":
        formats = large_in(replace(CONVROT, smoothed=True), NVFP4, MXFP8, replace(FP8, weight_only=True), None)
        written = write_comfy(tmp_path / "b.safetensors", dense, formats, fused=False)
    else:
        written = write_gguf(tmp_path / "b.gguf", dense, comfy_names(dense), "lumina2", {"w2": "Q4_K", "qkv": "Q8_0"})
    assert_effect_matches(device, f"{adapter.save(tmp_path / 'a.safetensors')}:1", [(adapter, 1)], written)


def test_an_adapter_too_small_to_survive_merging(base, assert_effect_matches, device, tmp_path):
    """It moves each weight by 0.45 of an INT8 step, but all in the direction of the layer's mean input."""
    written = write_comfy(tmp_path / "b.safetensors", base.weights(), large_in(INT8), fused=False)
    stored, layers = load_file(written.path), large_layers(base)
    inputs = make_inputs(base.pipeline, 20, 10, 14)
    inputs["latent"] += 3
    pipeline, means = base.references(transformer=written)[0], {}
    for layer in layers:
        pipeline.transformer.get_submodule(layer).register_forward_pre_hook(
            lambda _, given, layer=layer: means.update({layer: given[0].flatten(0, -2).mean(0)})
        )
    reference_stage(pipeline, "velocity", inputs)

    adapter = Adapter(base.pipeline.transformer, layers, r=1, lora_alpha=1)
    for layer in layers:
        step, a, b = stored[f"{layer}.weight_scale"], f"{layer}.lora_A.weight", f"{layer}.lora_B.weight"
        adapter.factors |= {a: means[layer].sign()[None], b: adapter.factors[b].sign() * 0.45 * step}
        merged = written.weights[f"{layer}.weight"] + adapter.factors[b] @ adapter.factors[a]
        assert torch.equal((merged / step).round(), stored[f"{layer}.weight"].float())
    path = adapter.save(tmp_path / "a.safetensors")
    assert_effect_matches(device, f"{path}:1", [(adapter, 1)], written, inputs=inputs)


def test_picture(base, adapter, device, tmp_path):
    """One file, for both components."""
    encoder, path = (
        Adapter(base.pipeline.text_encoder, linears(base.weights("text_encoder"))),
        tmp_path / "a.safetensors",
    )
    save_file(prefixed("transformer.", adapter.factors) | prefixed("text_encoder.", encoder.factors), path)
    references = base.references(transformer=None, text_encoder=None)
    for pipeline in references:
        adapter.apply(pipeline.transformer, 0.6)
        encoder.apply(pipeline.text_encoder, 0.6)
    assert_picture_matches(references, base.folder, tmp_path / "a.png", "--lora", f"{path}:0.6", device=device)


def test_8_bit_attention_costs_no_more_with_an_adapter(base, adapter, device, tmp_path):
    def picture(bits, *options):
        return list(pixels(base.folder, tmp_path, "--attention", bits, *options, device=device))

    lora = ["--lora", adapter.save(tmp_path / "a.safetensors")]
    plain, adapted = picture(16), picture(16, *lora)
    usual = psnr(picture(8), plain)
    assert psnr(adapted, plain) + 10 < usual < 100
    assert psnr(picture(8, *lora), adapted) > usual - MOST_DB_LOST


@pytest.mark.parametrize("scheme", ["none", "fp8", "int8"])
def test_weight_zero_changes_nothing(base, adapter, scheme, device, tmp_path):
    def drawn(*options):
        return pixels(base.folder, tmp_path, "--quantize", scheme, *options, device=device)

    path = adapter.save(tmp_path / "a.safetensors")
    assert drawn("--lora", f"{path}:0") == drawn() != drawn("--lora", path)


def test_bench_takes_adapters(base, adapter, tmp_path):
    command = ["bench", "-m", base.folder, "-W", 16, "-H", 16, "--runs", 1, "--device", "cpu", "--lora"]
    linocut(*command, f"{adapter.save(tmp_path / 'a.safetensors')}:0.5")
    assert_refused([*command, tmp_path / "absent.safetensors"], "absent.safetensors")


def random_factors(layer, outputs, inputs):
    a, b = (reference_models.noise(layer + part, shape) for part, shape in [("A", (4, inputs)), ("B", (outputs, 4))])
    return {f"{layer}.lora_A.weight": (a * inputs**-0.5).bfloat16(), f"{layer}.lora_B.weight": (b / 4).bfloat16()}


@pytest.mark.parametrize("naming", ["diffusers", "kohya"])
@pytest.mark.parametrize("family", ["qwen-image", "mage-flow", "moss-image"])
def test_other_families_against_the_merged_weights(family_model, family, naming, device, tmp_path):
    name = f"{family}-wide"
    dense, factors = tensors_of(family_model(name) / "transformer"), {}
    for layer in linears(dense, lambda layer: True):
        factors |= (pair := random_factors(layer, *dense[f"{layer}.weight"].shape))
        a, b = (factor.float() for factor in pair.values())
        dense[f"{layer}.weight"] = dense[f"{layer}.weight"].float() + 0.75 * b @ a
    path = tmp_path / "a.safetensors"
    save_file(NAMINGS["kohya"](fused(factors)) if naming == "kohya" else prefixed("transformer.", factors), path)
    inputs = reference_models.make_inputs(name, reference_models.STAGE_CASES[name]["even"])
    model = plain_transformers.load(name, family_model(name))
    unchanged = plain_transformers.velocity_of(model, inputs)
    exact, rounded = plain_transformers.velocities_with(model, Written(path, dense, {}), inputs)
    found = linocut_stages(family_model(name), device, PROMPT, inputs, tmp_path, loras=f"{path}:0.75")["velocity"]
    assert_within_rounding(found, exact, rounded)
    assert error(unchanged, exact) > 0.2


@pytest.mark.parametrize(
    "changes, key",
    [
        (random_factors("layers.9.attention.to_q", 384, 384), "layers.9.attention.to_q"),
        (random_factors("layers.0.attention.norm_q", 128, 128), "layers.0.attention.norm_q"),
        ({f"{QUERY}.lora_A.weight": None}, QUERY),
        ({f"{QUERY}.lora_B.weight": None}, QUERY),
        ({"layers.0.attention.to_k.alpha": torch.tensor(4.0)}, "layers.0.attention.to_k"),
        ({f"{QUERY}.lora_A.weight": torch.ones(4, 128)}, QUERY),
        ({f"{QUERY}.lora_B.weight": torch.ones(128, 4)}, QUERY),
        ({f"{QUERY}.lora_B.weight": torch.ones(384, 5)}, QUERY),
        ({f"{QUERY}.lora_B.weight": torch.full((384, 4), torch.nan)}, QUERY),
        (random_factors("layers.0.attention.qkv", 768, 384), "layers.0.attention.qkv"),
        ({f"{QUERY}.lokr_w1": torch.ones(4, 4)}, QUERY),
        ({f"{QUERY}.hada_w1_a": torch.ones(384, 4)}, QUERY),
        ({f"{QUERY}.lora_mid.weight": torch.ones(4, 4)}, f"{QUERY}.lora_mid"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_its_key(base, changes, key, tmp_path):
    path, tensors = tmp_path / "faulty.safetensors", random_factors(QUERY, 384, 384) | changes
    save_file({f"transformer.{name}": tensor for name, tensor in tensors.items() if tensor is not None}, path)
    assert_refused(small_image(base.folder, "--lora", path, "-o", tmp_path / "a.png"), path.name, key)
    assert list(tmp_path.iterdir()) == [path]
