"""The same stages through diffusers and through linocut, and the rule that compares them."""

import os

import numpy as np
import torch
from programs import run
from safetensors.torch import load_file, save_file

MOST_ERROR = 1.5
MOST_DB_LOST = 2


def make_inputs(pipeline, text_rows, height, width):
    generator = torch.Generator().manual_seed(text_rows)
    config = pipeline.transformer.config
    return {
        "text": torch.randn(text_rows, config.cap_feat_dim, generator=generator),
        "latent": torch.randn(config.in_channels, height, width, generator=generator),
        "sigma": torch.tensor([0.7]),
    }


@torch.no_grad()
def reference_velocity(transformer, inputs):
    text, latent = (inputs[name].to(transformer.device, transformer.dtype) for name in ("text", "latent"))
    # Its own time is one minus sigma.
    return -transformer([latent[:, None]], 1 - inputs["sigma"].to(transformer.device), [text]).sample[0]


@torch.no_grad()
def reference_encoding(pipeline, prompt):
    return pipeline.encode_prompt(prompt, do_classifier_free_guidance=False)[0][0]


@torch.no_grad()
def reference_stages(pipeline, prompt, inputs):
    vae = pipeline.vae
    latent = inputs["latent"].to(vae.device, vae.dtype)[None] / vae.config.scaling_factor + vae.config.shift_factor
    return {
        "encoded": reference_encoding(pipeline, prompt),
        "velocity": reference_velocity(pipeline.transformer, inputs),
        "decoded": vae.decode(latent).sample[0].permute(1, 2, 0),
    }


def reference_tokens(tokenizer, prompt):
    chat = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, enable_thinking=True)
    return tokenizer(text, max_length=512, truncation=True).input_ids


def linocut_stages(folder, device, prompt, inputs, scratch, scheme="none", vae_dtype=None, **given):
    """`given` may hold a transformer, text_encoder or vae to use instead, and loras: FILE:WEIGHT,FILE:WEIGHT."""
    environment = os.environ | {f"LINOCUT_TEST_{name.upper()}": str(value) for name, value in given.items()}
    save_file(inputs, scratch / "inputs.safetensors")
    outputs = scratch / "outputs.safetensors"
    outputs.unlink(missing_ok=True)
    arguments = [folder, device, scheme, prompt, scratch / "inputs.safetensors", outputs]
    result = run("linocut_test_stages", *arguments, *([vae_dtype] if vae_dtype else []), env=environment)
    assert result.returncode == 0, result.stderr
    return {name: values.clone() for name, values in load_file(outputs).items()}


def error(found, exact):
    found, exact = found.flatten().double().cpu(), exact.flatten().double().cpu()
    return ((found - exact).norm() / exact.norm()).item()


def error_ratios(found, exact, rounded):
    """Each stage's error against FP32, as a multiple of the reference's own error in BF16."""
    return {name: error(found[name], exact[name]) / error(rounded[name], exact[name]) for name in exact}


def psnr(image, exact):
    difference = np.asarray(image, dtype=np.float64) - np.asarray(exact, dtype=np.float64)
    return 10 * np.log10(255**2 / np.mean(difference**2))
