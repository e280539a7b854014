"""Finds and runs the built programs. LINOCUT_BUILD names the build tree."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("LINOCUT_BUILD", ROOT / "build")).resolve()


def run(program, *arguments, **options):
    command = [BUILD / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, **{"text": True, "timeout": 600, **options})
