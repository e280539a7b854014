"""One engine for each GPU, under Ray. Needs `pip install linocut[ray]`."""

from __future__ import annotations

import asyncio
import contextlib
import os
import warnings
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import ray
import ray.data
from ray import serve
from ray.serve.context import _get_global_client
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from . import _native
from ._listener import Listener
from ._settings import ModelOptions, Notice, PathLike, Settings, native_options, refuse_unknown, to_json

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Limits(TypedDict, total=False):
    """As the server's options. Each replica has a queue of its own."""

    max_queue: int
    max_count: int
    max_pixels: int
    max_steps: int
    max_prompt_bytes: int


def _most_at_once(limits: Mapping[str, Any]) -> int:
    """More than a replica's queue holds, so that /health, the page and refusals never wait behind it."""
    return int(limits.get("max_queue", 16)) + 16


def _anywhere(value: Any) -> Any:
    """A worker starts in another folder."""
    return os.path.abspath(value) if value not in (None, "demo") and os.path.exists(value) else value


def _placed(model: PathLike, options: ModelOptions) -> tuple[str, ModelOptions, dict[str, int]]:
    """A worker sees only the card that Ray gave it."""
    device = options.get("device") or "cuda"
    if device not in ("cpu", "cuda"):
        raise _native.Error(f'under Ray, device cannot be {device!r}. Choose "cuda" or "cpu".')
    paths = {name: _anywhere(options.get(name)) for name in ("transformer", "text_encoder", "vae", "tokenizer")}
    placed: Any = {**options, **paths, "device": device}
    return str(_anywhere(model)), placed, {"num_gpus": 1} if device == "cuda" else {"num_cpus": 1}


def _require_loopback() -> None:
    """Behind HAProxy every caller seems local, so only the address that Serve listens on proves anything."""
    client = _get_global_client()
    host = client.http_config.host if client else None
    if not _native.is_loopback(host or ""):
        raise _native.Error(
            f"other machines could reach Ray Serve at {host}, so it needs an API key. "
            'Give api_key=, or start Serve with http_options={"host": "127.0.0.1"}.'
        )


class _Events(StreamingResponse):
    def __init__(self, exchange: _native.Exchange, threads: ThreadPoolExecutor) -> None:
        async def parts() -> AsyncIterator[str]:
            while events := await asyncio.wrap_future(threads.submit(exchange.more)):
                yield events

        super().__init__(parts(), exchange.status, exchange.headers)
        self._exchange = exchange

    async def __call__(self, *asgi: Any) -> None:
        try:
            await super().__call__(*asgi)
        finally:
            self._exchange.leave()


async def _read_body(request: Request, exchange: _native.Exchange, most: int) -> None:
    body = bytearray()
    async for part in request.stream():
        if len(body) <= most:
            body += part
    if len(body) > most or not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return exchange.set_body(bytes(body))

    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": bytes(body)}

    # What is no form stays empty, and is refused as such.
    with contextlib.suppress(HTTPException, MultiPartException, ValueError):
        async with Request(request.scope, again).form() as form:
            for name, value in form.multi_items():
                exchange.add_part(name, value.encode() if isinstance(value, str) else await value.read())


class _Replica:
    def __init__(self, model: str, options: ModelOptions, defaults: str, service: Mapping[str, Any]) -> None:
        if not service["api_key"]:
            _require_loopback()
        chosen = _native.ServiceOptions(native_options(model, options), defaults)
        for name, value in service.items():
            setattr(chosen, name, value)
        self._service = _native.Service(chosen, Listener())
        self._threads = ThreadPoolExecutor(_most_at_once(service))

    def check_health(self) -> None:
        """Ray replaces a replica that fails this."""
        if trouble := self._service.trouble():
            raise _native.Error(trouble)

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")) or "/"
        peer = request.client.host if request.client else ""
        exchange = _native.Exchange(request.method, path, peer, dict(request.headers))
        await _read_body(request, exchange, exchange.most_bytes(self._service))
        try:
            await asyncio.wrap_future(self._threads.submit(exchange.answer, self._service))
        except asyncio.CancelledError:
            exchange.leave()
            raise
        if exchange.streams:
            return _Events(exchange, self._threads)
        return Response(exchange.body, exchange.status, exchange.headers)


def application(
    model: PathLike,
    *,
    replicas: int = 1,
    name: str = "",
    api_key: str | None = None,
    loras: Mapping[str, PathLike] | None = None,
    defaults: Settings | None = None,
    limits: Limits | None = None,
    deployment: Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> serve.Application:
    """For serve.run(). It answers as `linocut serve` does. `deployment` holds options of Ray Serve."""
    if own := {"seed", "num_images_per_prompt", "loras", "image", "mask_image", "references", "strength"} & set(
        defaults or {}
    ):
        raise TypeError(f"{min(own)!r} cannot be a default. Each request gives its own.")
    refuse_unknown(limits or {}, Limits)
    model, options, resources = _placed(model, options)
    service = {
        **(limits or {}),
        "name": name,
        "api_key": api_key or os.environ.get("LINOCUT_API_KEY", ""),
        "loras": {lora: str(_anywhere(file)) for lora, file in (loras or {}).items()},
    }
    usual = {"name": "linocut", "max_ongoing_requests": _most_at_once(service), "max_queued_requests": 16 * replicas}
    usual |= {"num_replicas": replicas, "ray_actor_options": resources}
    replica = serve.deployment(**usual | dict(deployment or {}))(_Replica)
    return replica.bind(model, options, to_json("", defaults or {}), service)


class _Worker:
    def __init__(self, model: str, options: ModelOptions) -> None:
        self._session = _native.Session(native_options(model, options), Listener())
        self._session.load(Listener())

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            (picture,) = self._session.generate(row["request"], {}, Listener())
        except _native.Error as error:
            return {"file": row["file"], "png": b"", "cut_tokens": 0, "error": str(error)}
        return {"file": row["file"], "png": picture.png(), "cut_tokens": picture.cut_tokens, "error": ""}


def generate(
    model: PathLike,
    prompts: PathLike,
    output: PathLike,
    *,
    workers: int | None = None,
    defaults: Settings | None = None,
    **options: Unpack[ModelOptions],
) -> list[Path]:
    """Does what `linocut generate --prompts` does, on Ray Data, and returns the files that it wrote.

    The caller writes them, so workers need no shared disk. By default there is a worker for each GPU.
    """
    model, options, resources = _placed(model, options)
    planner = _native.Session(native_options(model, {**options, "device": "cpu"}), Listener())
    missing = planner.missing(os.fspath(prompts), os.fspath(output), to_json("", defaults or {}))
    if not missing:
        return []
    if not ray.is_initialized():
        ray.init()
    if workers is None:
        workers = int(ray.cluster_resources().get("GPU", 0)) if "num_gpus" in resources else 1
    if workers < 1:
        raise _native.Error('there are no workers, or no GPUs in the cluster. Give workers=, or device="cpu".')

    rows = [{"file": str(file), "request": request} for file, request in missing]
    # A block is what is delivered at once, and what a lost worker's successor does again.
    blocks = ray.data.from_items(rows, override_num_blocks=min(len(rows), 4096))
    pool = ray.data.ActorPoolStrategy(size=min(workers, len(rows)))
    drawn = blocks.map(_Worker, fn_constructor_args=(model, options), compute=pool, **resources)
    failures, cut_tokens = [], {}
    for row in drawn.iter_rows():
        if row["error"]:
            failures.append(f"{row['file']}: {row['error']}")
        elif _native.add_to_batch(row["file"], row["png"]):
            cut_tokens[Path(row["file"])] = row["cut_tokens"]
    if cut := [file for file, tokens in cut_tokens.items() if tokens]:
        warnings.warn(f"the prompts of {len(cut)} images were cut, first that of {min(cut)}.", Notice, stacklevel=2)
    if failures:
        raise _native.Error(f"{len(failures)} of {len(rows)} images were not drawn. {min(failures)}")
    return [file for file, _ in missing if file in cut_tokens]
