"""Z-Image folders with random weights, written by diffusers and transformers themselves."""

import os
from dataclasses import dataclass

import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, ZImagePipeline, ZImageTransformer2DModel
from transformers import AutoTokenizer, Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM, Qwen3Model

PROMPT = "a red fox 在雪地里, 3 cubs 🦊"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass
class Recipe:
    transformer: dict
    encoder: dict
    vae: dict
    dtype: torch.dtype = torch.float32
    shard_size: str = "10GB"
    shift: float = 3.0
    encoder_class: type = Qwen3Model


def heads(queries, keys, dim):
    return {"num_attention_heads": queries, "num_key_value_heads": keys, "head_dim": dim}


RECIPES = {
    # Heads of 128, as in the real model, in shards, with the published encoder's tensor names.
    "wide": Recipe(
        transformer={"dim": 384, "n_heads": 3, "n_layers": 2, "n_refiner_layers": 2, "axes_dims": [32, 48, 48]},
        encoder={"hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 4, **heads(4, 2, 128)},
        vae={"block_out_channels": [32, 32, 64, 160], "latent_channels": 16, "use_post_quant_conv": False},
        shard_size="8MB",
        encoder_class=Qwen3ForCausalLM,
    ),
    # No width is a multiple of any tile's.
    "odd": Recipe(
        transformer={"dim": 120, "n_heads": 3, "n_layers": 3, "n_refiner_layers": 1, "axes_dims": [8, 16, 16]},
        encoder={"hidden_size": 72, "intermediate_size": 88, "num_hidden_layers": 3, **heads(3, 1, 24)},
        vae={"block_out_channels": [24, 40, 56], "latent_channels": 4, "norm_num_groups": 4, "layers_per_block": 2},
        dtype=torch.bfloat16,
        shift=6.0,
    ),
    "narrow": Recipe(
        transformer={"dim": 192, "n_heads": 3, "n_layers": 1, "n_refiner_layers": 1, "axes_dims": [16, 24, 24]}
        | {"norm_eps": 1e-2, "rope_theta": 100.0, "t_scale": 500.0},
        encoder={"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, **heads(2, 2, 64)},
        vae={"block_out_channels": [32, 64], "latent_channels": 8, "mid_block_add_attention": False},
        dtype=torch.float16,
    ),
}

FULL_SIZE = Recipe(
    transformer={"dim": 3840, "n_heads": 30, "n_layers": 30, "n_refiner_layers": 2, "axes_dims": [32, 48, 48]},
    encoder={"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, **heads(32, 8, 128)}
    | {"vocab_size": 151936, "tie_word_embeddings": True},
    vae={"block_out_channels": [128, 256, 512, 512], "latent_channels": 16, "layers_per_block": 2}
    | {"use_post_quant_conv": False, "use_quant_conv": False},
    dtype=torch.bfloat16,
    encoder_class=Qwen3ForCausalLM,
)


def real_tokenizer():
    """Qwen's, if LINOCUT_QWEN_TOKENIZER names a folder with it."""
    if "LINOCUT_QWEN_TOKENIZER" not in os.environ:
        return None
    tokenizer = AutoTokenizer.from_pretrained(os.environ["LINOCUT_QWEN_TOKENIZER"])
    tokenizer.chat_template = TEMPLATE  # earlier Qwens share only the vocabulary
    return tokenizer


def make_tokenizer():
    corpus = [PROMPT, "user assistant", "the quick brown fox jumps over a lazy dog in the snow"] * 3
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(corpus, 320, show_progress=False)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = TEMPLATE
    return tokenizer


@torch.no_grad()
def randomized(model, dtype):
    """Gains, biases and pad tokens too, since a mistake with a gain of 1 or a bias of 0 would not show."""
    for name, parameter in model.named_parameters():
        if "pad_token" in name or "embed_tokens" in name:
            parameter.normal_()
        elif parameter.ndim > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        else:
            parameter.normal_(mean=1.0 if name.endswith("weight") else 0.0, std=0.3)
        parameter.data = parameter.data.to(dtype)  # not the buffers: rotary frequencies stay FP32
    return model.eval().requires_grad_(False)


def build(recipe, seed=0, tokenizer=None):
    torch.manual_seed(seed)
    tokenizer = tokenizer or make_tokenizer()
    config = Qwen3Config(**{"vocab_size": 400, "rope_theta": 1e6, "use_cache": False} | recipe.encoder)
    stages = len(recipe.vae["block_out_channels"])
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * stages,
        up_block_types=["UpDecoderBlock2D"] * stages,
        scaling_factor=0.3611,
        shift_factor=0.1159,
        **recipe.vae,
    )
    transformer = ZImageTransformer2DModel(
        in_channels=vae.config.latent_channels,
        cap_feat_dim=config.hidden_size,
        n_kv_heads=recipe.transformer["n_heads"],
        axes_lens=[1536, 512, 512],
        **recipe.transformer,
    )
    models = [randomized(model, recipe.dtype) for model in (vae, recipe.encoder_class(config), transformer)]
    vae.decoder.conv_out.weight *= 0.5  # so that few pixels are clipped
    return ZImagePipeline(FlowMatchEulerDiscreteScheduler(shift=recipe.shift), *models[:2], tokenizer, models[2])


def save(recipe, folder, seed=0):
    build(recipe, seed).save_pretrained(folder, max_shard_size=recipe.shard_size)
    return folder


def load(folder, dtype):
    pipeline = ZImagePipeline.from_pretrained(folder, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline
