"""Finds and runs the built programs. LINOCUT_BUILD names the build tree."""

import json
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("LINOCUT_BUILD", ROOT / "build")).resolve()


def run(program, *arguments, **options):
    command = [BUILD / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, **{"text": True, "timeout": 600, **options})


def linocut(*arguments, **options):
    """Runs a command that must succeed, and returns its JSON."""
    result = run("linocut", *arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_refused(arguments, *words, **options):
    """The command must fail with status 1 and one message that holds all the words."""
    result = run("linocut", *arguments, **options)
    assert result.returncode == 1, result.stderr
    (message,) = [line for line in result.stderr.splitlines() if line.startswith("linocut: ")]
    assert result.stderr.endswith(message + "\n") and result.stdout == ""
    for word in words:
        assert str(word) in message, message


def least_limit(arguments):
    """In bytes, as the refusal of a smaller one names it."""
    refusal = run("linocut", *arguments, "--vram-limit", "1").stderr
    return round(float(re.search(r"needs at least ([\d.]+) GB", refusal)[1]) * 1e9)


def small_image(model, *options, device="cpu"):
    """The arguments of a quick image. Options replace the defaults of the same name."""
    defaults = {"-p": "a red fox", "-W": 32, "-H": 48, "--steps": 2, "--cfg": 1, "--seed": 5, "--device": device}
    kept = [item for name, value in defaults.items() if name not in options for item in (name, value)]
    return ["generate", "-m", model, *kept, *options]


def draw(model, path, *options, device="cpu", **process_options):
    linocut(*small_image(model, "-o", path, *options, device=device), **process_options)
    return path.read_bytes()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
