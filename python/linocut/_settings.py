"""What callers may ask for, and how it is put to the engine."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native

PathLike = str | os.PathLike[str]
Scheme = Literal["none", "auto", "int8", "fp8", "fp8-calibrated", "fp8-weight-only", "nvfp4"]


class Notice(UserWarning):
    """Something to know that is no error, such as a prompt that was cut."""


class Source(TypedDict, total=False):
    transformer: PathLike | None
    text_encoder: PathLike | None
    vae: PathLike | None
    tokenizer: PathLike | None
    variant: str | None
    sha256: Mapping[str, str] | None
    device: str | None


class ModelOptions(Source, total=False):
    """As on the command line."""

    quantize: Scheme | None
    text_encoder_scheme: Scheme | None
    attention: Literal["measured", 8, 16] | None
    vae_dtype: Literal["bf16", "fp32"] | None
    vram_limit: int | str | None


class Settings(TypedDict, total=False):
    """What is left out comes from the model's variant."""

    negative_prompt: str | None
    width: int | None
    height: int | None
    num_inference_steps: int | None
    guidance_scale: float | None
    cfg: float | None
    seed: int | None
    rng: Literal["cpu", "cuda"] | None
    num_images_per_prompt: int | None
    loras: Sequence[PathLike | tuple[PathLike, float]] | None
    uncond_skip_layers: Sequence[int] | None


def refuse_unknown(given: Mapping[str, Any], known: type) -> None:
    names = known.__annotations__
    if unknown := given.keys() - names:
        raise TypeError(f"unexpected argument {min(unknown)!r}. Choose from {', '.join(names)}.")


def native_options(model: PathLike, options: ModelOptions) -> _native.Options:
    refuse_unknown(options, ModelOptions)
    named = {name: str(value) for name, value in options.items() if value is not None and name != "sha256"}
    hashes = {str(file): digest.lower() for file, digest in (options.get("sha256") or {}).items()}
    return _native.Options(os.fspath(model), named, hashes)


def _plain(value: Any) -> Any:
    """Paths, and the numbers and arrays of NumPy and PyTorch."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not a setting. Give text, a number or a list.")


def to_json(prompt: str, settings: Settings) -> str:
    refuse_unknown(settings, Settings)
    fields: dict[str, Any] = {"prompt": prompt, **settings}
    fields["n"] = fields.pop("num_images_per_prompt", None)
    if isinstance(loras := fields.get("loras"), list | tuple):
        pairs = (one if isinstance(one, list | tuple) else (one, 1) for one in loras)
        fields["loras"] = [{"name": name, "weight": weight} for name, weight in pairs]
    return json.dumps(fields, default=_plain, allow_nan=False)
