"""Mage-Flow's and MOSS-Image's transformers in plain PyTorch, since no package has them.

test_families.py holds them to their authors' recorded outputs. They then say what other weights should give.
"""

import json
import math

import torch
from checkpoints import tensors_of
from foreign_references import holding
from torch.nn import functional as F  # noqa: N812

EPS = 1e-6


class Plain(torch.nn.Module):
    """A tree of modules with a file's names, so that a test can replace a linear layer."""

    def __init__(self, folder):
        super().__init__()
        self.config = json.loads((folder / "config.json").read_text())
        tensors = tensors_of(folder)
        for name, tensor in tensors.items():
            module, (*path, last) = self, name.split(".")
            for depth, part in enumerate(path, 1):
                if not hasattr(module, part):
                    is_linear = depth == len(path) and tensors.get(".".join([*path, "weight"]), tensor).ndim == 2
                    module.add_module(part, torch.nn.Linear(1, 1, bias=False) if is_linear else torch.nn.Module())
                module = getattr(module, part)
            module.register_parameter(last, torch.nn.Parameter(tensor.float(), requires_grad=False))

    def time(self, sigma, dtype, first, second, rounding=torch.float32):
        frequencies = (1e4 ** (-torch.arange(128) / 128)).to(rounding).float()
        angles = sigma.to(rounding).float() * frequencies * 1000
        return self.get_submodule(second)(
            F.silu(self.get_submodule(first)(torch.cat([angles.cos(), angles.sin()]).to(dtype)))
        )


def rms(x, norm):
    return F.rms_norm(x.float(), x.shape[-1:], eps=EPS).to(x.dtype) * norm.weight


def centred(x):
    return F.layer_norm(x, x.shape[-1:], eps=EPS)


def angles_of(positions, widths, theta):
    bands = [theta ** (-torch.arange(0, width, 2) / width) for width in widths]
    return torch.cat([at[:, None] * band for at, band in zip(positions, bands, strict=True)], 1)[:, None]


def turned(first, second, angles):
    return first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()


def attend(query, key, value):
    heads = (part.to(value.dtype).transpose(0, 1) for part in (query, key, value))
    return F.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1)


def grid_of(latent):
    return [axis.flatten().float() for axis in torch.meshgrid(*map(torch.arange, latent.shape[1:]), indexing="ij")]


class MageFlow(Plain):
    def forward(self, latent, text, sigma):
        config, (rows, columns) = self.config, grid_of(latent)
        height, width = latent.shape[1:]
        places = [0 * rows, rows - math.ceil(height / 2), columns - math.ceil(width / 2)]
        angles = angles_of([F.pad(axis, (0, len(text))) for axis in places], config["axes_dim"], config["theta"])
        embedder = "time_text_embed.timestep_embedder.linear_"
        time = F.silu(self.time(sigma, text.dtype, embedder + "1", embedder + "2", torch.bfloat16))
        streams = {"img": self.img_in(latent.flatten(1).T), "txt": self.txt_in(rms(text, self.txt_norm))}
        for index in range(config["depth"]):
            block = self.transformer_blocks.get_submodule(str(index))
            layer = block.get_submodule
            mods = {name: layer(f"{name}_mod.1")(time).chunk(6) for name in streams}
            image, words = (centred(x) * (1 + mods[name][1]) + mods[name][0] for name, x in streams.items())
            parts = []
            for part in "qkv":
                pair = layer(f"attn.to_{part}")(image), layer(f"attn.add_{part}_proj")(words)
                own, added = (x.unflatten(1, (config["num_heads"], -1)) for x in pair)
                if part == "v":
                    parts.append(torch.cat([own, added]))
                    continue
                both = torch.cat([rms(own, layer(f"attn.norm_{part}")), rms(added, layer(f"attn.norm_added_{part}"))])
                parts.append(torch.stack(turned(both[..., 0::2], both[..., 1::2], angles), -1).flatten(2))
            mixed = attend(*parts).split([len(image), len(words)])
            for name, out, rows_mixed in zip(list(streams), ("to_out.0", "to_add_out"), mixed, strict=True):
                _, _, gate, shift, scale, mlp_gate = mods[name]
                x = streams[name] + gate * layer(f"attn.{out}")(rows_mixed)
                wide = F.gelu(layer(f"{name}_mlp.net.0.proj")(centred(x) * (1 + scale) + shift), approximate="tanh")
                streams[name] = x + mlp_gate * layer(f"{name}_mlp.net.2")(wide)
        scale, shift = self.norm_out.linear(time).chunk(2)
        return self.proj_out(centred(streams["img"]) * (1 + scale) + shift).T


class MossImage(Plain):
    def attention(self, block, qkv, angles):
        query, key, value = (x.unflatten(1, (self.config["num_heads"], -1)) for x in qkv)
        normed = rms(query, block.q_norm), rms(key, block.k_norm)
        return attend(*(torch.cat(turned(*x.chunk(2, -1), angles), -1) for x in normed), value)

    @staticmethod
    def gated(up, gate):
        return 25 * torch.tanh(up / 25) * 4 * torch.tanh(gate / 4) * torch.sigmoid(gate)

    def forward(self, latent, text, sigma):
        config, (rows, columns) = self.config, grid_of(latent)
        cells, (height, width) = len(rows), latent.shape[1:]
        sequence = torch.cat([0 * rows + len(text), torch.arange(len(text))])
        image_places = (F.pad(axis, (0, len(text))) for axis in (rows - (height - 1) / 2, columns - (width - 1) / 2))
        widths = [config["dim"] // config["num_heads"] // 4] * 4
        angles = angles_of([0 * sequence, sequence, *image_places], widths, config["rope_base"])
        x = self.text_embedder.proj(text)
        for index in range(2):
            block = self.text_embedder.blocks.get_submodule(str(index))
            x = x + block.proj(self.attention(block, block.qkv(rms(x, block.norm1)).chunk(3, 1), angles[cells:]))
            y = rms(x, block.norm2)
            x = x + block.ffn_down(self.gated(block.ffn_up(y), block.ffn_gate(y)))
        time = self.time(sigma, text.dtype, "time_embedding.0", "time_embedding.2")
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.shared_block_modulation(time).chunk(6)
        x = torch.cat([self.video_embedder(latent.flatten(1).T), x])
        for index in range(config["num_layers"]):
            block = self.layers.get_submodule(str(index))
            y, layers = rms(x, block.norm1) * (1 + scale) + shift, block.proj
            x = x + gate * layers.o(self.attention(block, (layers.q(y), layers.k(y), layers.v(y)), angles))
            y = rms(x, block.norm2) * (1 + mlp_scale) + mlp_shift
            x = x + mlp_gate * layers.ffn_down(self.gated(*layers.ffn_up_gate(y).chunk(2, 1)))
        shift, scale = self.video_head_modulation(time).chunk(2)
        return self.final_linear_video(rms(x[:cells], self.final_norm_video) * (1 + scale) + shift).T


def load(name, folder):
    """The FP32 transformer of a small model, by its name in reference_models."""
    if name.startswith("qwen-image"):
        from diffusers import QwenImage21Transformer2DModel

        model = QwenImage21Transformer2DModel.from_pretrained(folder / "transformer", dtype=torch.float32)
        return model.requires_grad_(False)
    return (MageFlow if name.startswith("mage-flow") else MossImage)(folder / "transformer")


@torch.no_grad()
def velocity_of(model, inputs, dtype=torch.float32):
    text, latent = inputs["text"].to(dtype), inputs["latent"].to(dtype)
    if isinstance(model, Plain):
        return model(latent, text, inputs["sigma"])
    cells = latent[0].numel()
    slots = torch.arange(len(text) + cells // 4)[None] >= len(text)
    arguments = latent.flatten(1).T[None], text[None], inputs["sigma"].to(dtype), [[(1, *latent.shape[1:])]], slots
    return model(*arguments).sample[0, -cells:].T


def velocities_with(model, written, inputs):
    """With a written file's weights and arithmetic, in FP32 and in BF16."""
    return [velocity_of(holding(model, written, dtype), inputs, dtype) for dtype in (torch.float32, torch.bfloat16)]
