"""Commands that run as the program, in a process of their own, since `verify` measures memory."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._settings import Notice, PathLike, Scheme, Source, refuse_unknown

if TYPE_CHECKING:
    from typing_extensions import Unpack

PROGRAM = Path(_native.__file__).parent / "bin" / "linocut"


class QuantizeOptions(Source, total=False):
    text_encoder_scheme: Scheme | None
    format: Literal["linocut", "comfy"] | None
    force: bool
    include: Sequence[str] | None
    exclude: Sequence[str] | None
    pin: Mapping[str, Scheme] | None
    error_budget: float | None
    attention_budget: float | None
    calibration_prompts: PathLike | None
    calibration_size: int | None
    steps: int | None
    cfg: float | None
    vram_limit: int | str | None


class VerifyOptions(Source, total=False):
    report: PathLike | None
    prompt: str | Sequence[str] | None
    width: int | None
    height: int | None
    steps: int | None
    cfg: float | None
    seed: int | None
    lpips_weights: PathLike | None
    max_lpips: float | None
    max_velocity_error: float | None
    max_load_ratio: float | None


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is True:
                yield flag
            elif item is not None and item is not False:
                yield from (flag, str(item))


def _run(command: str, *paths: PathLike, **options: Any) -> dict[str, Any]:
    arguments = [PROGRAM, command, "--json", *_flags(options), *(["--", *paths] if paths else [])]
    lines = []
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(arguments, stdout=output, stderr=subprocess.PIPE, errors="replace") as process:
            try:
                for line in process.stderr or ():
                    lines.append(line)
                    if line.startswith("note: "):
                        warnings.warn(line.removeprefix("note: ").strip(), Notice, stacklevel=3)
                    elif re.match(r"[\w ]+\[[= ]+\]", line):  # progress
                        print(line, end="", file=sys.stderr)
            except BaseException:
                process.terminate()  # and it removes what it had begun
                process.communicate()
                raise
        output.seek(0)
        report: dict[str, Any] = json.loads(output.read() or "{}")
    if not report or "error" in report:
        raise _native.Error(report.get("error") or (lines[0].strip() if lines else "linocut was killed."))
    return report


def quantize(
    model: PathLike, output: PathLike, scheme: Scheme | None = None, **options: Unpack[QuantizeOptions]
) -> dict[str, Any]:
    """Writes a checkpoint, and returns what `linocut quantize --json` prints."""
    refuse_unknown(options, QuantizeOptions)
    return _run("quantize", model=model, output=output, scheme=scheme, **options)


def verify(checkpoint: PathLike, against: PathLike | None = None, **options: Unpack[VerifyOptions]) -> dict[str, Any]:
    """A damaged file or a missed limit is an Error. Returns what `linocut verify --json` prints."""
    refuse_unknown(options, VerifyOptions)
    report = _run("verify", checkpoint, against=against, **options)
    if failed := [f"{name}: {check['detail']}" for name, check in report["checks"].items() if not check["passed"]]:
        raise _native.Error(f"{checkpoint} failed its checks. {' '.join(failed)}")
    return report


def inspect(path: PathLike) -> dict[str, Any]:
    """Returns what `linocut inspect --json` prints."""
    return _run("inspect", path)
