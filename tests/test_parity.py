"""Holds each stage, and the whole image, to diffusers.

The measure is the reference's own error in BF16. A fixed threshold would pass real mistakes.
"""

import copy
import functools
import os

import pytest
import random_models
import torch
from judge import CAPTIONS
from PIL import Image
from programs import ROOT, linocut
from random_models import PROMPT, RECIPES
from stages import (
    error,
    error_ratios,
    linocut_stages,
    make_inputs,
    psnr,
    reference_stages,
    reference_tokens,
    reference_velocity,
)

MOST_ERROR = 1.5
load = functools.cache(random_models.load)


def references(folder):
    return load(folder, torch.float32), load(folder, torch.bfloat16)


# Text rows on each side of the padding's edge, and latents with and without image padding.
@pytest.mark.parametrize("text_rows, height, width", [(31, 16, 16), (32, 6, 22), (33, 26, 10), (5, 2, 2)])
@pytest.mark.parametrize("name", RECIPES)
def test_stages(folder_of, name, text_rows, height, width, device, tmp_path):
    exact, rounded = references(folder_of(name))
    inputs = make_inputs(exact, text_rows, height, width)
    prompt = PROMPT + " x7" * text_rows
    found = linocut_stages(folder_of(name), device, prompt, inputs, tmp_path)
    assert found["tokens"].tolist() == reference_tokens(exact.tokenizer, prompt)
    ratios = error_ratios(found, reference_stages(exact, prompt, inputs), reference_stages(rounded, prompt, inputs))
    print(ratios)
    assert max(ratios.values()) <= MOST_ERROR, ratios


def pair_by_halves(pipeline):
    """Reordering a head's channels makes the adjacent pairing act as the other one."""
    for name, parameter in pipeline.transformer.named_parameters():
        if any(part in name for part in ("to_q", "to_k", "norm_q", "norm_k")):
            by_head = parameter.data.unflatten(0, (-1, 2, 64))
            parameter.data = by_head.transpose(1, 2).flatten(0, 2)


def move_image_padding(pipeline):
    embed = pipeline.transformer.rope_embedder

    def embed_moved(ids):
        return embed(torch.where((ids == 0).all(-1, keepdim=True), torch.tensor([33, 0, 0]).to(ids), ids))

    pipeline.transformer.rope_embedder = embed_moved


def take_an_earlier_layer(pipeline):
    pipeline.text_encoder.config.num_hidden_layers -= 1


@pytest.mark.parametrize(
    "mistake, stage",
    [(pair_by_halves, "velocity"), (move_image_padding, "velocity"), (take_an_earlier_layer, "encoded")],
)
def test_the_rule_catches(folder_of, mistake, stage, tmp_path):
    """A mistake on either side is the same disagreement, so it is made in the reference."""
    exact, rounded = copy.deepcopy(references(folder_of("wide")))
    mistake(exact)
    mistake(rounded)
    inputs = make_inputs(exact, 32, 6, 22)
    found = linocut_stages(folder_of("wide"), "cpu", PROMPT, inputs, tmp_path)
    ratios = error_ratios(found, reference_stages(exact, PROMPT, inputs), reference_stages(rounded, PROMPT, inputs))
    print(ratios)
    assert [name for name, ratio in ratios.items() if ratio > MOST_ERROR] == [stage]


def assert_image_matches(folder, device, width, height, steps, cfg, rng, path, prompt=PROMPT):
    def draw(pipeline):
        return pipeline.to(rng)(
            prompt,
            negative_prompt="a lazy dog",
            width=width,
            height=height,
            num_inference_steps=steps,
            guidance_scale=cfg - 1,
            generator=torch.Generator(rng).manual_seed(7),
        ).images[0]

    exact, rounded = map(draw, copy.deepcopy(references(folder)))
    settings = ["-W", width, "-H", height, "--steps", steps, "--cfg", cfg, "--seed", 7, "--rng", rng]
    prompts = ["-p", prompt, "--negative-prompt", "a lazy dog"]
    linocut("generate", "-m", folder, *prompts, *settings, "--device", device, "-o", path)
    ours, theirs = psnr(Image.open(path), exact), psnr(rounded, exact)
    print(f"{ours:.1f} dB, and {theirs:.1f} dB for diffusers in BF16")
    assert ours >= theirs - 2


@pytest.mark.parametrize("width, height, steps, cfg", [(64, 64, 8, 1), (112, 48, 3, 1), (48, 80, 4, 3.5)])
@pytest.mark.parametrize("name", RECIPES)
def test_image(folder_of, name, width, height, steps, cfg, device, tmp_path):
    assert_image_matches(folder_of(name), device, width, height, steps, cfg, "cpu", tmp_path / "image.png")


@pytest.mark.parametrize("prompt", CAPTIONS[::17])
def test_demo_image(prompt, device, tmp_path):
    assert_image_matches(ROOT / "demo/model", device, 128, 128, 8, 1, "cpu", tmp_path / "image.png", prompt)


def test_image_from_a_cuda_seed(folder_of, cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert_image_matches(folder_of("wide"), cuda, 112, 48, 4, 1, "cuda", tmp_path / "image.png")


class RowScaledFp8(torch.nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.weight = self.rounded(linear.weight)

    @staticmethod
    def rounded(x):
        scale = x.float().abs().amax(-1, keepdim=True) / 448
        return (x / scale).to(torch.float8_e4m3fn).float() * scale

    def forward(self, x):
        return (self.rounded(x) @ self.weight.T).to(x.dtype)


@pytest.mark.parametrize("name", RECIPES)
def test_fp8_costs_what_the_scheme_costs(folder_of, name, device, tmp_path):
    exact, rounded = references(folder_of(name))
    plain = copy.deepcopy(rounded.transformer)
    for path, module in list(plain.named_modules()):
        if isinstance(module, torch.nn.Linear) and (".attention." in path or ".feed_forward." in path):
            plain.set_submodule(path, RowScaledFp8(module))
    inputs = make_inputs(exact, 20, 26, 18)
    velocity = reference_velocity(exact.transformer, inputs)
    found = linocut_stages(folder_of(name), device, PROMPT, inputs, tmp_path, "fp8")["velocity"]
    assert 0.8 <= error(found, velocity) / error(reference_velocity(plain, inputs), velocity) <= 1.2


def test_a_long_prompt_is_cut_as_the_reference_cuts_it(folder_of, device, tmp_path):
    exact, rounded = references(folder_of("wide"))
    prompt, inputs = "x7 " * 400, make_inputs(exact, 512, 4, 4)
    found = linocut_stages(folder_of("wide"), device, prompt, inputs, tmp_path)
    assert len(found["tokens"]) == 512 and found["tokens"].tolist() == reference_tokens(exact.tokenizer, prompt)
    ratios = error_ratios(found, reference_stages(exact, prompt, inputs), reference_stages(rounded, prompt, inputs))
    assert max(ratios.values()) <= MOST_ERROR, ratios


@pytest.mark.skipif("LINOCUT_QWEN_TOKENIZER" not in os.environ, reason="LINOCUT_QWEN_TOKENIZER is not set")
def test_prompts_on_the_real_vocabulary(tmp_path):
    recipe = copy.deepcopy(RECIPES["narrow"])
    recipe.encoder["vocab_size"] = 151936
    pipeline = random_models.build(recipe, tokenizer=random_models.real_tokenizer())
    pipeline.save_pretrained(tmp_path / "model")
    for prompt in (PROMPT, "", "\n e\u0301  <think>\u00a012\t", "fox " * 600):
        found = linocut_stages(tmp_path / "model", "cpu", prompt, make_inputs(pipeline, 1, 2, 2), tmp_path)
        assert found["tokens"].tolist() == reference_tokens(pipeline.tokenizer, prompt)
