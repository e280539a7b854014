from os import PathLike
from pathlib import Path
from typing import Protocol

version: str
MAX_BODY_BYTES: int

class Error(RuntimeError): ...

class _Listener(Protocol):
    def progress(self, stage: str, done: int, total: int) -> None: ...
    def notice(self, message: str) -> None: ...

class Options:
    def __init__(self, model: str | PathLike[str], named: dict[str, str], sha256: dict[str, str], /) -> None: ...

class Picture:
    seed: int
    seconds: float
    size: tuple[int, int]
    rgb: memoryview
    alpha: memoryview
    has_alpha: bool
    parameters: str
    def png(self) -> bytes: ...

class Session:
    def __init__(self, options: Options, listener: _Listener, /) -> None: ...
    def load(self, listener: _Listener, /) -> None: ...
    def generate(self, request: str, listener: _Listener, /) -> list[Picture]: ...
    def missing(
        self, prompts: str | PathLike[str], folder: str | PathLike[str], defaults: str, /
    ) -> list[tuple[Path, str]]: ...

def end_calls() -> None: ...
def write_file(path: str | PathLike[str], data: bytes, /) -> None: ...

class ServiceOptions:
    name: str
    api_key: str
    loras: dict[str, str]
    max_queue: int
    max_prompt_bytes: int
    max_pixels: int
    max_steps: int
    max_count: int
    def __init__(self, pipeline: Options, defaults: str, /) -> None: ...

class Service:
    def __init__(self, options: ServiceOptions, listener: _Listener, /) -> None: ...
    def is_serving(self) -> bool: ...

class Exchange:
    status: int
    headers: dict[str, str]
    body: bytes
    streams: bool
    def __init__(self, method: str, path: str, peer: str, headers: dict[str, str], body: bytes, /) -> None: ...
    def answer(self, service: Service, /) -> None: ...
    def leave(self) -> None: ...
    def more(self) -> str: ...
