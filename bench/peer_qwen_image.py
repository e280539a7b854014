#!/usr/bin/env python3
"""Time diffusers, as installed, on Qwen-Image 2.1's full architecture in BF16, with seeded random weights.

The text encoder is left out, in the peer's favour. An image is denoising + decoding + the copy of pixels to the host.
"""

import argparse
import json
from functools import partial
from typing import Any
from unittest.mock import MagicMock

import torch
from diffusers import (
    AutoencoderKLQwenImage21,
    FlowMatchEulerDiscreteScheduler,
    QwenImage21Pipeline,
    QwenImage21Transformer2DModel,
)
from peer_zimage import PROMPT_TOKENS, clocked, randomized


def build() -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        transformer = randomized(QwenImage21Transformer2DModel())
        vae = randomized(AutoencoderKLQwenImage21())
    pipe = QwenImage21Pipeline(FlowMatchEulerDiscreteScheduler(), vae, None, MagicMock(), transformer)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[1024, 2048])
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()
    pipe = build()
    text = torch.randn(1, PROMPT_TOKENS, pipe.transformer.config.context_in_dim, device="cuda").bfloat16()
    for side in args.sides:
        draw = partial(pipe, prompt_embeds=text, width=side, height=side, output_type="np")
        draw(num_inference_steps=2)
        torch.cuda.reset_peak_memory_stats()
        _, seconds = clocked(partial(draw, num_inference_steps=args.steps))
        figures = {"image_s": round(seconds, 2), "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 1)}
        print(json.dumps({"side": side, **figures, "gpu": torch.cuda.get_device_name()}), flush=True)


if __name__ == "__main__":
    main()
