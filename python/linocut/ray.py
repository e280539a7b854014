"""One engine for each GPU, under Ray. Needs `pip install linocut[ray]`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import ray.data
from ray import serve
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from . import _native
from ._listener import Listener
from ._settings import ModelOptions, PathLike, Settings, native_options, to_json

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _placed(model: PathLike, options: ModelOptions) -> tuple[str, ModelOptions, dict[str, int]]:
    """A worker starts in another folder, and sees only the card that Ray gave it."""

    def anywhere(value: Any) -> Any:
        return os.path.abspath(value) if value not in (None, "demo") and os.path.exists(value) else value

    device = options.get("device") or "cuda"
    if device not in ("cpu", "cuda"):
        raise _native.Error(f'under Ray, device cannot be {device!r}. Choose "cuda" or "cpu".')
    paths = {name: anywhere(options.get(name)) for name in ("transformer", "text_encoder", "vae", "tokenizer")}
    placed: Any = {**options, **paths, "device": device}
    return str(anywhere(model)), placed, {"num_gpus": 1} if device == "cuda" else {"num_cpus": 1}


class _Replica:
    def __init__(self, model: str, options: ModelOptions, defaults: str, service: Mapping[str, Any]) -> None:
        chosen = _native.ServiceOptions(native_options(model, options), defaults)
        for name, value in service.items():
            setattr(chosen, name, value)
        self._service = _native.Service(chosen, Listener())

    async def __call__(self, request: Request) -> Response:
        body = bytearray()
        async for part in request.stream():
            if len(body) <= _native.MAX_BODY_BYTES:
                body += part
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")) or "/"
        peer = request.client.host if request.client else ""
        exchange = _native.Exchange(request.method, path, peer, dict(request.headers), bytes(body))
        try:
            await asyncio.to_thread(exchange.answer, self._service)
        except asyncio.CancelledError:
            exchange.leave()
            raise
        if exchange.streams:
            return StreamingResponse(self._events(exchange), exchange.status, exchange.headers)
        return Response(exchange.body, exchange.status, exchange.headers)

    @staticmethod
    async def _events(exchange: _native.Exchange) -> AsyncIterator[str]:
        try:
            while events := await asyncio.to_thread(exchange.more):
                yield events
        finally:
            exchange.leave()


def application(
    model: PathLike,
    *,
    replicas: int = 1,
    name: str = "",
    api_key: str | None = None,
    loras: Mapping[str, PathLike] | None = None,
    defaults: Settings | None = None,
    limits: Mapping[str, int] | None = None,
    deployment: Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> serve.Application:
    """For serve.run(). It answers as `linocut serve` does.

    `limits` takes max_prompt_bytes, max_pixels, max_steps and max_count, and `deployment` the options of Ray Serve.
    """
    model, options, resources = _placed(model, options)
    service = {
        **(limits or {}),
        "name": name,
        "api_key": api_key or os.environ.get("LINOCUT_API_KEY", ""),
        "loras": {lora: _placed(file, {})[0] for lora, file in (loras or {}).items()},
    }
    # While one request is drawn, a second is ready, or is being encoded.
    usual = {"name": "linocut", "max_ongoing_requests": 2, "max_queued_requests": 16 * replicas}
    usual |= {"num_replicas": replicas, "ray_actor_options": resources}
    replica = serve.deployment(**usual | dict(deployment or {}))(_Replica)
    return replica.bind(model, options, to_json("", defaults or {}), service)


class _Worker:
    def __init__(self, model: str, options: ModelOptions) -> None:
        self._session = _native.Session(native_options(model, options), Listener())

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        (picture,) = self._session.generate(row["request"], Listener())
        return {"file": row["file"], "png": picture.png()}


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
    missing = planner.missing(prompts, output, to_json("", defaults or {}))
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
    blocks = ray.data.from_items(rows, override_num_blocks=len(rows))
    pool = ray.data.ActorPoolStrategy(size=min(workers, len(rows)))
    drawn = blocks.map(_Worker, fn_constructor_args=(model, options), compute=pool, **resources)
    for row in drawn.iter_rows():
        _native.write_file(row["file"], row["png"])
    return [file for file, _ in missing]
