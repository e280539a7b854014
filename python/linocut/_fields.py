"""The build writes this from the engine's tables, for type checkers and editors."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypedDict, Union

if TYPE_CHECKING:
    from PIL.Image import Image

PathLike = str | os.PathLike[str]
Picture = Union[PathLike, bytes, "Image"]
Scheme = Literal["none", "auto", "int8", "fp8", "fp8-calibrated", "fp8-weight-only", "nvfp4"]


class Settings(TypedDict, total=False):
    negative_prompt: str | None
    width: int | None
    height: int | None
    size: str | None
    num_inference_steps: int | None
    cfg: float | None
    guidance_scale: float | None
    sampler: Literal["dpmpp_2m", "euler", "euler_ancestral", "heun", "res_multistep"] | None
    scheduler: Literal["model", "simple", "beta", "karras", "sgm_uniform"] | None
    shift: float | None
    sigmas: Sequence[float] | None
    fast: bool | None
    fast_stride: int | None
    seed: int | None
    rng: Literal["cpu", "cuda"] | None
    num_images_per_prompt: int | None
    loras: Sequence[PathLike | tuple[PathLike, float]] | None
    uncond_skip_layers: Sequence[int] | None
    image: Picture | Sequence[Picture] | None
    strength: float | None
    mask_image: Picture | None
    references: Sequence[Picture] | None
    output_resolution: int | None
