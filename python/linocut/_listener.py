import sys
import warnings
from collections.abc import Callable
from typing import Any

from ._settings import Notice

StepCallback = Callable[[int, int], object]
PreviewCallback = Callable[[Any, int, int], object]


class Listener:
    """Follows one call: a bar for a long stage, warnings for notices, and the caller's callback."""

    def __init__(
        self, callback: StepCallback | None = None, show_progress: bool = True, preview: PreviewCallback | None = None
    ) -> None:
        self.preview = preview
        self._callback = callback
        self._shown = show_progress and sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._bar: Any = None

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._shown:
            self._show(stage, done, total)
        if self._callback is not None and stage == "denoise" and done > 0:
            self._callback(done, total)

    def notice(self, message: str) -> None:
        warnings.warn(message, Notice, stacklevel=3)

    def _show(self, stage: str, done: int, total: int) -> None:
        if self._bar is None or (self._bar.desc, self._bar.total) != (stage, total) or done < self._bar.n:
            from tqdm import tqdm

            self.__exit__()
            self._bar = tqdm(desc=stage, total=total, delay=1, leave=False, bar_format="{l_bar}{bar}| {remaining} left")
        self._bar.update(done - self._bar.n)
