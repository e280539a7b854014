from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _native
from ._listener import Listener, StepCallback
from ._pictures import split_pictures, to_input, to_pil
from ._settings import ModelOptions, PathLike, Settings, native_options, to_json

if TYPE_CHECKING:
    from PIL.Image import Image
    from typing_extensions import Unpack

    from ._fields import Picture

    Preview = Callable[[Image, int, int], object]
    Loras = Sequence[PathLike | tuple[PathLike, float]] | None
    Array = Any  # with DLPack or the buffer protocol, in host memory


atexit.register(_native.end_calls)
_first_user: int | None = None


def _refuse_a_forked_process() -> None:
    """It would wait for ever on threads that stayed with its parent."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise _native.Error("a pipeline cannot run in a fork of a process that has used one. Start it with 'spawn'.")


class Output:
    def __init__(self, pictures: list[_native.Picture]) -> None:
        self._pictures = pictures

    @cached_property
    def images(self) -> list[Image]:
        return [to_pil(picture) for picture in self._pictures]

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

    @contextmanager
    def _calling(self, callback: StepCallback | None = None, preview: Preview | None = None) -> Iterator[Listener]:
        _refuse_a_forked_process()
        show = (lambda picture, step, steps: preview(to_pil(picture), step, steps)) if preview else None
        with self._turn, Listener(callback, self.show_progress, show) as listener:
            if self._drawing:
                raise _native.Error("a callback cannot call its own pipeline. Call it afterwards.")
            try:
                self._drawing = True
                yield listener
            finally:
                self._drawing = False

    def __call__(
        self,
        prompt: str | Sequence[str],
        *,
        callback: StepCallback | None = None,
        preview: Preview | None = None,
        **settings: Unpack[Settings],
    ) -> Output:
        """Each prompt gets the same seed.

        callback(done, steps) and preview(image, done, steps) follow each step, and may raise to stop.
        """
        prompts = [prompt] if isinstance(prompt, str | Mapping) else list(prompt)
        if not all(isinstance(one, str) for one in prompts):
            raise TypeError("the prompt must be a str, or a list of them.")
        settings, given = split_pictures(settings)
        requests = [to_json(str(one), settings) for one in prompts]
        pictures = []
        with self._calling(callback, preview) as listener:
            for request in requests[1:]:  # or a late mistake would lose the pictures before it
                self._session.check(request, given, listener)
            for request in requests:
                pictures += self._session.generate(request, given, listener)
        return Output(pictures)

    def encode(self, prompt: str, *, loras: Loras = None) -> Array:
        """[tokens, width]"""
        with self._calling() as listener:
            return self._session.encode(to_json(prompt, {"loras": loras}), listener)

    def encode_image(self, image: Picture) -> Array:
        """The mean latent, of [channels, height, width], of a picture whose size the model can draw."""
        with self._calling() as listener:
            return self._session.encode_image(to_input(image, "image"), listener)

    def sample(
        self,
        prompt: str | Array,
        negative: Array | None = None,
        *,
        callback: StepCallback | None = None,
        preview: Preview | None = None,
        **settings: Unpack[Settings],
    ) -> Array:
        """The latent, of [channels, height, width]. The prompt may be encoded, and `negative` is an encoded one."""
        text, encoded = (prompt, None) if isinstance(prompt, str) else ("", prompt)
        settings, given = split_pictures(settings)
        with self._calling(callback, preview) as listener:
            return self._session.sample(to_json(text, settings), given, encoded, negative, listener)

    def decode(self, latent: Array) -> Image:
        with self._calling() as listener:
            return to_pil(self._session.decode(latent, listener))

    def velocity(self, latent: Array, sigma: float, prompt: Array, *, loras: Loras = None) -> Array:
        """d latent / d sigma under an encoded prompt, without guidance. Sigma is 1 for pure noise."""
        with self._calling() as listener:
            return self._session.velocity(to_json("", {"loras": loras}), latent, float(sigma), prompt, listener)

    def unload(self) -> None:
        """Gives the device's memory back. The next call loads what it needs."""
        with self._calling() as listener:
            self._session.unload(listener)
