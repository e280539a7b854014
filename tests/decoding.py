"""Reaches the readers of weight files through linocut_test_decode."""

import json
import resource

from programs import BUILD, run
from safetensors.torch import load_file

MEMORY = 256 << 20


def decode(path, folder=None):
    """The file's description, and its weights in FP32."""
    output = (folder or path.parent) / "decoded.safetensors"
    result = run("linocut_test_decode", path, output)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), load_file(output)


def assert_not_decoded(path, *words):
    """The file must be refused by name, quickly and in little memory."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))
        # AddressSanitizer reserves terabytes of addresses.
        if b"__asan_init" not in (BUILD / "bin/linocut_test_decode").read_bytes():
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))

    result = run("linocut_test_decode", path, path.parent / "decoded.safetensors", preexec_fn=limit)
    assert result.returncode == 1, result.stderr
    for word in (path.name, *words):
        assert word in result.stderr, result.stderr
