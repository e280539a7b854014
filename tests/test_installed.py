"""What other projects get: the installed tree with its C and C++ interfaces, and the wheel."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from PIL import Image
from programs import BUILD, ROOT, linocut

PROMPT = "a red circle on a blue background"


def call(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BUILD, "--prefix", folder / "first")
    return shutil.move(folder / "first", folder / "moved")


def expected_png(folder, *options):
    linocut("generate", "-m", "demo", "-p", PROMPT, "--seed", 7, "-o", folder / "expected.png", *options)
    return (folder / "expected.png").read_bytes()


def test_the_program(prefix, tmp_path):
    call(prefix / "bin/linocut", "generate", "-m", "demo", "-p", PROMPT, "--seed", 7, cwd=tmp_path)
    assert (tmp_path / "out.png").read_bytes() == expected_png(tmp_path)


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_the_examples(prefix, language, tmp_path):
    strict = "-Wall -Wpedantic -Werror"
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS=-std=c99 {strict}", f"-DCMAKE_CXX_FLAGS={strict}"]
    call(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        shutil.copytree(ROOT / "examples" / language, tmp_path / "source"),
        *flags,
        cwd=tmp_path,
    )
    call("cmake", "--build", tmp_path)
    call(tmp_path / "draw", "demo", PROMPT, "a.png", cwd=tmp_path)
    assert (tmp_path / "a.png").read_bytes() == expected_png(tmp_path, "--quantize", "fp8")
    failed = subprocess.run([tmp_path / "draw", "/no/model", PROMPT, "b.png"], capture_output=True, cwd=tmp_path)
    assert failed.returncode == 1 and b"/no/model: no such file" in failed.stderr


def test_the_wheel(tmp_path):
    """Without the CUDA back end, which would take minutes more. Its module is installed as the CPU's is."""
    pip = [sys.executable, "-m", "pip"]
    options = ["--no-deps", "--no-build-isolation", "--no-index", "-C", "cmake.define.LINOCUT_CUDA=OFF"]
    # The build tree's compiler, so that ccache has every object.
    compiler = re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    options += ["-C", f"cmake.define.CMAKE_CXX_COMPILER={compiler}"]
    call(*pip, "wheel", ROOT, "-w", tmp_path, *options)
    (wheel,) = tmp_path.glob("linocut-*.whl")
    assert {"linocut/py.typed", "linocut/_native.pyi"} <= set(zipfile.ZipFile(wheel).namelist())

    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    call(*pip, "--python", python, "install", "--no-deps", "--no-index", wheel)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "PIL").symlink_to(os.path.dirname(Image.__file__))

    expected = expected_png(tmp_path, "--device", "cpu")
    call(tmp_path / "venv/bin/linocut", "generate", "-m", "demo", "-p", PROMPT, "--seed", 7, cwd=tmp_path)
    assert (tmp_path / "out.png").read_bytes() == expected
    script = f"""import linocut
linocut.Pipeline.from_pretrained("demo")({PROMPT!r}, seed=7).images[0].save("a.png")
print(linocut.__file__, linocut.quantize("demo", "fp8", "fp8")["format_version"])"""
    assert call(python, "-c", script, cwd=tmp_path) == f"{packages}/linocut/__init__.py 2\n"
    assert Image.open(tmp_path / "a.png").tobytes() == Image.open(tmp_path / "out.png").tobytes()
