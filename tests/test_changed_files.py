"""A model's files that change under a running server."""

import os
import shutil

import pytest
from foreign_files import FP8, large_in, write_comfy_encoder
from programs import linocut
from serving import QUICK, Server


def other_weights(path):
    """Of the same size and header."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return data[:start] + data[start + 64 :] + data[start : start + 64]


def overwrite(path):
    path.write_bytes(other_weights(path))


def overwrite_and_keep_the_time(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_and_remove(path):
    overwrite(path)
    path.unlink()


def replace(path):
    path.with_name("new").write_bytes(other_weights(path))
    path.with_name("new").replace(path)


def truncate(path):
    os.truncate(path, 1000)


@pytest.mark.parametrize(
    "kind, change",
    [
        ("checkpoint", overwrite),
        ("foreign", overwrite_and_keep_the_time),
        ("dense", overwrite_and_remove),
        ("dense", replace),
        ("dense", truncate),
    ],
)
def test_a_changed_file_gives_an_error_and_no_picture(base, kind, change, tmp_path):
    model, options = tmp_path / "model", []
    if kind == "checkpoint":
        linocut("quantize", "-m", base.folder, "-o", model, "--scheme", "fp8", "--device", "cpu")
    else:
        shutil.copytree(base.folder, model)
    (path,) = (model / "text_encoder").glob("*.safetensors")
    if kind == "foreign":
        path = write_comfy_encoder(tmp_path / "a.safetensors", base.weights("text_encoder"), large_in(FP8)).path
        options = ["--text-encoder", path]
    with Server(*options, model=model) as server:
        server.png(QUICK)
        change(path)
        status, answer = server.ask(QUICK | {"prompt": "another"})
        assert status >= 500, answer
        assert server.ask(path="/health")[0] == 503


def test_a_new_mode_or_a_removal_changes_nothing(model):
    with Server(model=model) as server:
        expected = server.png(QUICK)
        for path in model.rglob("*.safetensors"):
            path.chmod(0o400)
        assert server.png(QUICK) == expected
        shutil.rmtree(model)
        assert server.png(QUICK) == expected
