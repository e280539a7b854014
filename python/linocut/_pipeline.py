from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from . import _native
from ._listener import Listener, StepCallback
from ._settings import ModelOptions, PathLike, Settings, native_options, to_json

if TYPE_CHECKING:
    from PIL.Image import Image
    from typing_extensions import Unpack


atexit.register(_native.end_calls)
_first_user: int | None = None


def _refuse_a_forked_process() -> None:
    """It would wait for ever on threads that stayed with its parent."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise _native.Error("a pipeline cannot run in a fork of a process that has used one. Start it with 'spawn'.")


def _to_pil(picture: _native.Picture) -> Image:
    import PIL.Image  # not before, so that the command starts without it

    image = PIL.Image.frombytes("RGB", picture.size, picture.rgb)
    if picture.has_alpha:
        image.putalpha(PIL.Image.frombytes("L", picture.size, picture.alpha))
    image.info["parameters"] = picture.parameters
    return image


class Output:
    def __init__(self, pictures: list[_native.Picture]) -> None:
        self._pictures = pictures

    @cached_property
    def images(self) -> list[Image]:
        return [_to_pil(picture) for picture in self._pictures]

    @property
    def seeds(self) -> list[int]:
        return [picture.seed for picture in self._pictures]

    @property
    def seconds(self) -> list[float]:
        """What `linocut bench` calls image_s."""
        return [picture.seconds for picture in self._pictures]

    @property
    def cut_tokens(self) -> list[int]:
        """How many tokens each image's prompts had beyond what the model reads."""
        return [picture.cut_tokens for picture in self._pictures]

    def png(self, index: int = 0) -> bytes:
        """With the prompt and the settings in it, which Pillow's save() leaves out."""
        return self._pictures[index].png()

    def save(self, path: PathLike, index: int = 0) -> None:
        """Writes that PNG, whole or not at all."""
        if not str(path).lower().endswith(".png"):
            raise _native.Error(f"{path}: the name must end in .png. For another format, use .images[0].save().")
        _native.write_file(path, self.png(index))


class Pipeline:
    """A model on a device. Calls from several threads take turns, and other threads run meanwhile."""

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._turn = threading.RLock()
        self._drawing = False
        self.show_progress = True

    @classmethod
    def from_pretrained(cls, model: PathLike, **options: Unpack[ModelOptions]) -> Pipeline:
        """`model` is a folder, a transformer's file, a hub id or "demo"."""
        _refuse_a_forked_process()
        with Listener() as listener:
            session = _native.Session(native_options(model, options), listener)
            session.load(listener)
        return cls(session)

    def __call__(
        self, prompt: str | Sequence[str], *, callback: StepCallback | None = None, **settings: Unpack[Settings]
    ) -> Output:
        """Each prompt gets the same seed. callback(done, steps) follows each step, and may raise to stop."""
        _refuse_a_forked_process()
        prompts = [prompt] if isinstance(prompt, str | Mapping) else list(prompt)
        if not all(isinstance(one, str) for one in prompts):
            raise TypeError("the prompt must be a str, or a list of them.")
        requests = [to_json(str(one), settings) for one in prompts]
        with self._turn, Listener(callback, self.show_progress) as listener:
            if self._drawing:
                raise _native.Error("a callback cannot call its own pipeline. Call it afterwards.")
            pictures = []
            try:
                self._drawing = True
                for request in requests[1:]:  # or a late mistake would lose the pictures before it
                    self._session.check(request, listener)
                for request in requests:
                    pictures += self._session.generate(request, listener)
            finally:
                self._drawing = False
        return Output(pictures)
