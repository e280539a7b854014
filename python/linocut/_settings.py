"""What callers may ask for, and how it is put to the engine."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from . import _native
from ._fields import PathLike, Scheme, Settings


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
    if isinstance(loras := fields.get("loras"), list | tuple):
        pairs = (one if isinstance(one, list | tuple) else (one, 1) for one in loras)
        fields["loras"] = [{"name": name, "weight": weight} for name, weight in pairs]
    return json.dumps(fields, default=_plain, allow_nan=False)
