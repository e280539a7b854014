"""Gives random weights the large activations of published models.

Gaussian weights hide what real ones do to 8 bits. Each change to a transformer is a power of two, which the next
layer's weights or a norm take out again, so it computes the same function, even in BF16.
"""

import math
import re

import torch
from stages import reference_tokens

# Z-Image's median token has 94% of its energy in one channel of each down product's input. A gated product is mostly
# far below its root mean square, which sets the factor.
DOWN_CREST = 16
# Elsewhere crests reach 50 of a possible 62. Q, K and V reach 1e6.
CREST = 2
HEADS = 2.0**18


def power_near(x):
    return 2.0 ** round(math.log2(x))


def enlarge(tensors, channel, factor, sources, consumers):
    """One channel of an activation, in the rows that make it and the columns that take it."""
    for name in sources:
        for part in (f"{name}.weight", f"{name}.bias"):
            if part in tensors:
                tensors[part][channel] *= factor
    for name in consumers:
        tensors[f"{name}.weight"][:, channel] /= factor


def blocks_of(tensors, ending):
    return sorted(name.removesuffix(ending) for name in tensors if name.endswith(ending))


def outlier(tensors, seed, crest, sources, consumers, gain=1):
    """One channel gets `crest` times the length of all the others."""
    width = tensors[f"{consumers[0]}.weight"].shape[1]
    enlarge(tensors, seed * 37 % width, power_near(gain * crest * width**0.5), sources, consumers)


def enlarge_heads(tensors, projections, outs):
    """The heads' norms take the factor out of Q and K again."""
    enlarge(tensors, slice(None), HEADS, projections, outs)


def z_image(tensors, gain):
    for seed, block in enumerate(blocks_of(tensors, "attention_norm1.weight")):
        qkv, out = [f"{block}attention.to_{part}" for part in "qkv"], [f"{block}attention.to_out.0"]
        w1, w2, w3 = (f"{block}feed_forward.w{index}" for index in (1, 2, 3))
        outlier(tensors, seed, CREST, [f"{block}attention_norm1"], qkv, gain)
        outlier(tensors, seed + 1, CREST, qkv[2:], out, gain)
        outlier(tensors, seed + 2, CREST, [f"{block}ffn_norm1"], [w1, w3], gain)
        outlier(tensors, seed + 3, DOWN_CREST, [w3], [w2], gain)
        # A norm follows each branch, so its size is free. The gated product reaches 3e6.
        enlarge_heads(tensors, qkv, [])
        tensors[f"{w3}.weight"] *= 2**7


def qwen_image(tensors, gain):
    """All blocks share one modulation, so they share their large channels too."""
    blocks = blocks_of(tensors, "attn.to_q.weight")
    for seed, block in enumerate(blocks):
        qkv, out = [f"{block}attn.to_{part}" for part in "qkv"], [f"{block}attn.to_out.0"]
        outlier(tensors, seed, CREST, qkv[2:], out, gain)
        outlier(tensors, seed + 1, DOWN_CREST, [f"{block}img_mlp.proj"], [f"{block}img_mlp.out"], gain)
        enlarge_heads(tensors, qkv, out)


def moss_image(tensors, gain):
    """Its gate is bounded, so nothing large enters its down products."""
    for seed, block in enumerate(blocks_of(tensors, "proj.q.weight")):
        qkv, out = [f"{block}proj.{part}" for part in "qkv"], [f"{block}proj.o"]
        outlier(tensors, seed, DOWN_CREST, qkv[2:], out, gain)
        enlarge_heads(tensors, qkv, out)


def mage_flow(tensors, gain):
    """Both streams' values reach both output layers. GELU passes no factor on."""
    for seed, block in enumerate(blocks_of(tensors, "attn.to_q.weight")):
        qkv = [f"{block}attn.{name}" for part in "qkv" for name in (f"to_{part}", f"add_{part}_proj")]
        outs = [f"{block}attn.to_out.0", f"{block}attn.to_add_out"]
        outlier(tensors, seed, DOWN_CREST, qkv[4:], outs, gain)
        enlarge_heads(tensors, qkv, outs)


FAMILIES = {"z-image": z_image, "qwen-image": qwen_image, "moss-image": moss_image, "mage-flow": mage_flow}


@torch.no_grad()
def make_transformer_hostile(family, tensors, gain=1):
    """In place. A small model needs a `gain` to reach the factors that the full width has."""
    FAMILIES[re.sub(r"-(wide|odd)$", "", family)](tensors, gain)


@torch.no_grad()
def add_massive_channel(pipeline, writer, canceller, size=256):
    """As in Qwen3, one layer of the encoder gives the first token a massive channel, and a later one takes it out.

    Each uses one neuron, fitted to fire on that token alone, whose state no prompt changes. The token's keys and
    values change between the two layers, so unlike the rest this gives another function.
    """
    model = getattr(pipeline.text_encoder, "model", pipeline.text_encoder)
    words = [[f"{noun} {count}" for count in range(0, 60, 7)] for noun in ("a fox", "Oil painting", "在雪地里", "SNOW")]
    prompts = [reference_tokens(pipeline.tokenizer, text) for texts in words for text in texts]

    def seen_by(module):
        """The first token's input, and then all later tokens'."""
        seen = []
        hook = module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].double()))
        for tokens in prompts:
            model(torch.tensor([tokens], device=model.device))
        hook.remove()
        return torch.cat([seen[0][:1]] + [rows[1:] for rows in seen])

    for index in (writer, canceller):
        mlp, stream = model.layers[index].mlp, seen_by(model.layers[index].post_attention_layernorm)[0]
        states = seen_by(mlp)
        wanted, weights = -torch.ones_like(states[:, 0]), torch.ones_like(states[:, 0])
        wanted[0], weights[0] = 1, len(states)
        normal = states.T @ (weights[:, None] * states) + len(states) * torch.eye(states.shape[1], device=model.device)
        mlp.gate_proj.weight[0] = 32 * torch.linalg.solve(normal, states.T @ (weights * wanted))
        mlp.up_proj.weight[0] = 32 * states[0] / states[0].square().sum()
        change = size * stream.square().mean().sqrt() if index == writer else -stream[5]
        mlp.down_proj.weight[:, 0] = 0
        mlp.down_proj.weight[5, 0] = change / seen_by(mlp.down_proj)[0, 0]
