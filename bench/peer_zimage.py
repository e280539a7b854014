#!/usr/bin/env python3
"""Time the PyTorch stack on Z-Image-Turbo's full architecture, with seeded random weights.

Needs torch, transformers, diffusers and torchao, and a CUDA GPU. An image is
text encoding + denoising + VAE decoding + the copy of 8-bit pixels to the host.

  bf16      diffusers as installed
  fp8       plus torchao's dynamic FP8 on every linear of 512 features or more
  tuned     fp8 with per-row scales, torch.compile, cuDNN attention, and what serving engines add:
            one QKV GEMM, a rotary embedding that the compiler can fuse, no padding in the text encoder

bf16 and fp8 take half a minute each. tuned compiles for over three minutes for each size, and
leaves the VAE eager because compiling that had not finished after five more.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, ZImagePipeline, ZImageTransformer2DModel
from torch.nn.attention import SDPBackend, sdpa_kernel
from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_
from transformers import Qwen3Config, Qwen3Model

PROMPT_TOKENS, PADDED_TOKENS = 26, 512


def randomized(model: Any) -> Any:
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(std=parameter[0].numel() ** -0.5)
    return model.to(torch.bfloat16).eval().requires_grad_(False)


def build() -> ZImagePipeline:
    torch.manual_seed(0)
    with torch.device("cuda"):
        transformer = randomized(ZImageTransformer2DModel(axes_lens=[1536, 512, 512]))
        encoder = randomized(
            Qwen3Model(
                Qwen3Config(
                    hidden_size=2560,
                    intermediate_size=9728,
                    num_hidden_layers=36,
                    num_attention_heads=32,
                    num_key_value_heads=8,
                    head_dim=128,
                    vocab_size=151936,
                    use_cache=False,
                )
            )
        )
        vae = randomized(
            AutoencoderKL(
                down_block_types=["DownEncoderBlock2D"] * 4,
                up_block_types=["UpDecoderBlock2D"] * 4,
                block_out_channels=[128, 256, 512, 512],
                layers_per_block=2,
                latent_channels=16,
                scaling_factor=0.3611,
                shift_factor=0.1159,
                use_quant_conv=False,
                use_post_quant_conv=False,
            )
        )
    pipe = ZImagePipeline(FlowMatchEulerDiscreteScheduler(shift=3.0), vae, encoder, None, transformer)
    pipe.set_progress_bar_config(disable=True)
    return pipe


class FusedAttention:
    def __call__(
        self,
        attn: Any,
        hidden_states: Any,
        encoder_hidden_states: Any = None,
        attention_mask: Any = None,
        freqs_cis: Any = None,
    ) -> Any:
        q, k, v = attn.qkv(hidden_states).unflatten(-1, (3, attn.heads, -1)).unbind(2)
        cos, sin = freqs_cis.unsqueeze(2).unbind(-1)

        def rotate(x: torch.Tensor) -> torch.Tensor:
            re, im = x.float().unflatten(-1, (-1, 2)).unbind(-1)
            return torch.stack([re * cos - im * sin, re * sin + im * cos], -1).flatten(3).type_as(x)

        heads = (t.transpose(1, 2) for t in (rotate(attn.norm_q(q)), rotate(attn.norm_k(k)), v))
        return attn.to_out[0](F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


def fuse_attention(block: Any) -> None:
    attn = block.attention
    weight = torch.cat([attn.to_q.weight, attn.to_k.weight, attn.to_v.weight])
    attn.qkv = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    attn.qkv.weight = torch.nn.Parameter(weight, requires_grad=False)
    del attn.to_q, attn.to_k, attn.to_v
    attn.set_processor(FusedAttention())


def with_real_rotary(forward: Callable) -> Callable:
    return lambda x, mask, freqs, *rest, **named: forward(x, mask, torch.view_as_real(freqs), *rest, **named)


def configure(pipe: ZImagePipeline, mode: str) -> None:
    model = pipe.transformer
    blocks = [*model.noise_refiner, *model.context_refiner, *model.layers]
    if mode == "tuned":
        for block in blocks:
            fuse_attention(block)
            block.forward = with_real_rotary(torch.compile(block.forward, dynamic=False))
        torch.backends.cudnn.benchmark = True
    if mode != "bf16":
        config = Float8DynamicActivationFloat8WeightConfig(granularity=PerRow() if mode == "tuned" else None)
        quantize_(model, config, filter_fn=lambda m, _: isinstance(m, torch.nn.Linear) and min(m.weight.shape) >= 512)


def clocked(run: Callable[[], Any]) -> tuple[Any, float]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = run()
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


@torch.no_grad()
def generate(pipe: ZImagePipeline, mode: str, side: int, steps: int) -> dict[str, float]:
    length = PROMPT_TOKENS if mode == "tuned" else PADDED_TOKENS
    ids = torch.randint(0, 150000, (1, length), device="cuda")
    mask = torch.arange(length, device="cuda")[None] < PROMPT_TOKENS
    text, encode = clocked(
        lambda: pipe.text_encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states[-2][
            0, :PROMPT_TOKENS
        ]
    )
    preferred = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    with sdpa_kernel(preferred, set_priority=mode == "tuned"):
        latents, denoise = clocked(
            lambda: (
                pipe(
                    prompt_embeds=[text],
                    width=side,
                    height=side,
                    num_inference_steps=steps,
                    guidance_scale=0.0,
                    output_type="latent",
                ).images
            )
        )
    assert latents.isfinite().all()
    _, decode = clocked(lambda: (pipe.vae.decode(latents.bfloat16()).sample * 127.5 + 127.5).clamp(0, 255).byte().cpu())
    return {"encode_s": encode, "step_s": denoise / steps, "decode_s": decode, "image_s": encode + denoise + decode}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["bf16", "fp8", "tuned"])
    parser.add_argument("--sides", type=int, nargs="+", default=[1024])
    parser.add_argument("--steps", type=int, default=8)
    args = parser.parse_args()
    pipe = build()
    configure(pipe, args.mode)
    for side in args.sides:
        first = generate(pipe, args.mode, side, args.steps)["image_s"]
        torch.cuda.reset_peak_memory_stats()
        runs = [generate(pipe, args.mode, side, args.steps) for _ in range(5)]
        medians = {key: round(statistics.median(run[key] for run in runs), 4) for key in runs[0]}
        print(
            json.dumps(
                {
                    "mode": args.mode,
                    "side": side,
                    **medians,
                    "first_image_s": round(first, 1),
                    "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 1),
                    "gpu": torch.cuda.get_device_name(),
                }
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
