"""Between Pillow's images and the engine's."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    from PIL.Image import Image

    from ._fields import Picture, Settings

_FIELDS = ("image", "mask_image", "references")


def to_pil(picture: _native.Picture) -> Image:
    import PIL.Image  # not before, so that the command starts without it

    image = PIL.Image.frombytes("RGB", picture.size, picture.rgb)
    if picture.has_alpha:
        image.putalpha(PIL.Image.frombytes("L", picture.size, picture.alpha))
    image.info["parameters"] = picture.parameters
    return image


def to_input(picture: Picture, name: str) -> _native.Input:
    if isinstance(picture, str | os.PathLike):
        return _native.Input.from_file(picture)
    if isinstance(picture, bytes):
        return _native.Input.from_bytes(name, picture)
    import PIL.Image
    import PIL.ImageOps

    if not isinstance(picture, PIL.Image.Image):
        raise TypeError(f"{name} is a {type(picture).__name__}. Give a Pillow image, a path or a file's bytes.")
    image = PIL.ImageOps.exif_transpose(picture)
    # Pillow would clip 16 bits, and ignore a profile. The engine reads both from a file.
    if image.mode.startswith("I") or image.info.get("icc_profile"):
        file, inked = io.BytesIO(), image.mode == "CMYK"
        profile = image.info.get("icc_profile")
        image = image.convert("I;16") if image.mode == "I" else image
        image.save(file, "JPEG" if inked else "PNG", compress_level=0, quality=100, icc_profile=profile)
        return _native.Input.from_bytes(name, file.getvalue())
    alpha = image.convert("RGBA").getchannel("A").tobytes() if image.has_transparency_data else b""
    rgb = image.convert("RGBA" if alpha else "RGB").tobytes("raw", "RGB")
    return _native.Input.from_pixels(name, image.size, rgb, alpha, str(image.info.get("parameters", "")))


def split_pictures(settings: Settings) -> tuple[Any, dict[str, list[_native.Input]]]:
    """The other settings, and the pictures by their fields."""
    rest: dict[str, Any] = dict(settings)
    given = {name: value for name in _FIELDS if (value := rest.pop(name, None)) is not None}
    lists = {name: value if isinstance(value, list | tuple) else [value] for name, value in given.items()}
    return rest, {name: [to_input(one, name) for one in values] for name, values in lists.items()}
