"""Each family with large activations, against its reference's output for the same function."""

import shutil

import pytest
import random_models
import reference_models
import torch
from hostile import add_massive_channel, make_transformer_hostile
from programs import linocut
from safetensors.torch import load_file, save_file
from stages import MOST_ERROR, error, linocut_stages, make_inputs, reference_encoding, reference_velocity

QUICK = ["--calibration-size", 64, "--steps", 2, "--cfg", 1]
# Brings the factors at a width of a few hundred to those at 3,840.
GAIN = 4


def hostile_copy(family, source, folder):
    shutil.copytree(source, folder)
    shards = {path: load_file(path) for path in (source / "transformer").glob("*.safetensors")}
    shards = {path: {name: tensor.clone() for name, tensor in shard.items()} for path, shard in shards.items()}
    make_transformer_hostile(family, {name: t for shard in shards.values() for name, t in shard.items()}, GAIN)
    for path, shard in shards.items():
        save_file(shard, folder / "transformer" / path.name, {"format": "pt"})
    return folder


@pytest.fixture(scope="module", params=["z-image", "qwen-image-wide", "mage-flow-wide", "moss-image-wide"])
def case(request, folder_of, family_model, tmp_path_factory):
    """The Gaussian and the hostile folder, inputs, the distance from the exact velocity, and BF16's own."""
    name = request.param
    if name == "z-image":
        plain = folder_of("wide")
        pipeline = random_models.load(plain, torch.float32)
        inputs = make_inputs(pipeline, 20, 26, 18)
        exact = reference_velocity(pipeline.transformer, inputs)
        rounded = error(reference_velocity(pipeline.transformer.to(torch.bfloat16), inputs), exact)
        sample = torch.flatten
    else:
        plain, sample = family_model(name), reference_models.sample
        inputs = reference_models.make_inputs(name, reference_models.STAGE_CASES[name]["large"])
        exact = reference_models.expected(name)["stages/large/velocity"]
        rounded = reference_models.expected(name)["stages/large/velocity/bf16_error"].item()
    scratch = tmp_path_factory.mktemp(name)

    def distance(model, device, **given):
        return error(sample(linocut_stages(model, device, "a fox", inputs, scratch, **given)["velocity"]), exact)

    return plain, hostile_copy(name, plain, scratch / "hostile"), distance, rounded


def test_dense_is_as_close_as_bf16(case, device):
    _, hostile, distance, rounded = case
    assert distance(hostile, device) <= MOST_ERROR * rounded


def test_8_bits_cost_what_they_cost_on_gaussian_weights(case, device, tmp_path):
    plain, hostile, distance, _ = case

    def quantized(model, name, *options):
        report = linocut("quantize", "-m", model, "-o", tmp_path / name, "--device", device, *QUICK, *options)
        return tmp_path / name, report["components"]["transformer"]["formats"]

    limit = 1.5 * distance(quantized(plain, "plain")[0], device)
    for scheme in ("auto", "int8"):
        checkpoint, formats = quantized(hostile, scheme, "--scheme", scheme)
        assert distance(checkpoint, device) <= limit and list(formats) == ["int8"], scheme
    file, formats = quantized(hostile, "comfy.safetensors", "--format", "comfy")
    assert distance(hostile, device, transformer=file) <= limit
    # Only Mage-Flow has layers that nothing can be folded for.
    wider = [name for kind, names in formats.items() if not kind.startswith("int8") for name in names]
    assert all(name.endswith(("attn.to_out.0", "attn.to_add_out")) and "mage" in str(plain) for name in wider)


def test_an_encoders_massive_channel_still_cancels(device, tmp_path):
    recipe, size = random_models.RECIPES["narrow"], 256
    encoder = recipe.encoder | {"num_hidden_layers": 7, "hidden_size": 256}
    pipeline = random_models.build(random_models.Recipe(recipe.transformer, encoder, recipe.vae))
    pipeline.text_encoder.float()
    inputs = make_inputs(pipeline, 4, 4, 4)

    def encodings(name):
        pipeline.save_pretrained(tmp_path / name)
        options = ["--scheme", "none", "--text-encoder-scheme", "int8", "--device", device]
        linocut("quantize", "-m", tmp_path / name, "-o", tmp_path / f"{name}-8", *options)
        exact = reference_encoding(pipeline, "a fox")
        found = linocut_stages(tmp_path / f"{name}-8", device, "a fox", inputs, tmp_path)["encoded"]
        return found.view_as(exact), exact

    plain = error(*encodings("plain"))
    add_massive_channel(pipeline, writer=1, canceller=4, size=size)
    found, exact = encodings("massive")
    assert error(found[1:], exact[1:]) <= 1.5 * plain
    # What is left of it is one layer's rounding.
    assert (found[0] - exact[0]).abs().max() <= 0.04 * size
