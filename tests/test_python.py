"""The Python package, from the build tree."""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import pytest
import random_models
import torch
from PIL import Image
from programs import contents, draw, least_limit, small_image
from stages import MOST_DB_LOST, psnr
from test_lora import Adapter, large_layers

import linocut

pytestmark = pytest.mark.filterwarnings("ignore::linocut.Notice")
SMALL = {"width": 32, "height": 48, "num_inference_steps": 2, "seed": 5}  # as programs.small_image
SLOW = {"width": 512, "height": 512, "num_inference_steps": 1000}


@pytest.fixture(scope="module")
def demo():
    return linocut.Pipeline.from_pretrained("demo", device="cpu")


def test_it_draws_what_generate_draws(device, tmp_path):
    pipeline = linocut.Pipeline.from_pretrained("demo", device=device, quantize="int8", attention=16)
    output = pipeline(["a", "a red fox"], **SMALL | {"seed": np.int64(4)}, num_images_per_prompt=2)
    expected = draw("demo", tmp_path / "a.png", "--quantize", "int8", device=device)
    assert output.seeds == [4, 5, 4, 5] and output.png(3) == expected
    image = output.images[3]
    assert (image.mode, image.tobytes()) == ("RGB", Image.open(tmp_path / "a.png").tobytes())
    assert image.info["parameters"] == Image.open(tmp_path / "a.png").text["parameters"]
    output.save(tmp_path / "new/b.png", 3)
    assert (tmp_path / "new/b.png").read_bytes() == expected
    assert pipeline("a", width=16, height=16).seeds != pipeline("a", width=16, height=16).seeds


@pytest.mark.parametrize("scale", [0, 0.5, 3])
def test_guidance_scale_is_diffusers(folder_of, scale):
    asked = {"width": 32, "height": 48, "num_inference_steps": 3, "guidance_scale": scale, "negative_prompt": "dog"}

    def reference(dtype):
        pipeline = random_models.load(folder_of("odd"), dtype)
        return np.asarray(pipeline("a fox", **asked, generator=torch.Generator().manual_seed(1)).images[0])

    exact = reference(torch.float32)
    (ours,) = linocut.Pipeline.from_pretrained(folder_of("odd"), device="cpu")("a fox", **asked, seed=1).images
    assert psnr(np.asarray(ours), exact) >= psnr(reference(torch.bfloat16), exact) - MOST_DB_LOST


@pytest.mark.parametrize(
    "name, mode", [("qwen-image-odd", "RGBA"), ("mage-flow-odd", "RGB"), ("moss-image-odd", "RGB")]
)
def test_the_other_families_count_guidance_from_one(family_model, name, mode, tmp_path):
    pipeline = linocut.Pipeline.from_pretrained(family_model(name), device="cpu")
    (image,) = pipeline("a red fox", **SMALL | {"height": 64}, guidance_scale=3).images
    draw(family_model(name), tmp_path / "a.png", "-H", 64, "--cfg", 3)
    assert (image.mode, image.tobytes()) == (mode, Image.open(tmp_path / "a.png").tobytes())


def test_loras(base, tmp_path):
    file = Adapter(base.pipeline.transformer, large_layers(base)).save(tmp_path / "a.safetensors")
    pipeline = linocut.Pipeline.from_pretrained(base.folder, device="cpu")
    expected = draw(base.folder, tmp_path / "a.png", "--lora", file, "--lora", f"{file}:0.25")
    assert pipeline("a red fox", **SMALL, cfg=1, loras=[file, (file, 0.25)]).png() == expected
    assert (
        pipeline(f"a red fox <lora:{file}>", **SMALL, cfg=1).png()
        == pipeline("a red fox", **SMALL, cfg=1, loras=[file]).png()
    )
    Adapter(base.pipeline.transformer, large_layers(base), seed=1).save(file)
    retrained = draw(base.folder, tmp_path / "a.png", "--lora", file, "--lora", f"{file}:0.25")
    assert pipeline("a red fox", **SMALL, cfg=1, loras=[file, (file, 0.25)]).png() == retrained != expected


def test_a_limit_too_small_for_the_usual_size_still_draws_smaller(folder_of, tmp_path):
    limit = least_limit(small_image(folder_of("odd"))) + 1_000_000
    pipeline = linocut.Pipeline.from_pretrained(folder_of("odd"), device="cpu", vram_limit=limit)
    assert pipeline("a red fox", **SMALL, cfg=1).png() == draw(folder_of("odd"), tmp_path / "a.png")
    with pytest.raises(linocut.Error, match="too little memory"):
        pipeline("a red fox")


def test_errors_and_notices(demo, tmp_path):
    with pytest.raises(linocut.Error, match="no such file") as raised:
        linocut.Pipeline.from_pretrained(tmp_path / os.fsdecode(b"caf\xe9"))
    assert type(pickle.loads(pickle.dumps(raised.value))) is linocut.Error
    with pytest.raises(linocut.Error, match="fp8-weight-only"):
        linocut.Pipeline.from_pretrained("demo", quantize="fp9")
    with pytest.raises(TypeError, match="torch_dtype"):
        linocut.Pipeline.from_pretrained("demo", torch_dtype=torch.bfloat16)
    with pytest.raises(TypeError, match="'generator'.*seed"):
        demo("a", generator=torch.Generator())
    for prompts in ({"prompt": "a"}, ["a", None]):
        with pytest.raises(TypeError, match="prompt must be"):
            demo(prompts)
    for bad, words in [({"width": 17}, "width of 17"), ({"guidance_scale": -1}, "Choose 0"), ({"seed": "1"}, "seed")]:
        with pytest.raises(linocut.Error, match=words):
            demo("a", **bad)
    with pytest.warns(linocut.Notice, match="outside the sizes") as notices:
        output = demo("a", **SMALL)
    assert notices[0].filename == __file__
    assert output.cut_tokens == [0] < demo("a " * 600, **SMALL).cut_tokens
    with pytest.raises(linocut.Error, match=r"\.png"):
        output.save(tmp_path / "a.jpg")


def test_the_callback_follows_each_step_and_may_stop(demo):
    steps = []
    before = demo("a", **SMALL, callback=lambda *step: steps.append(step)).png()
    assert steps == [(1, 2), (2, 2)]
    with pytest.raises(ZeroDivisionError):
        demo("a", **SLOW, callback=lambda *_: 1 / 0)
    with pytest.raises(linocut.Error, match="absent"):
        demo(["a", "b <lora:absent>"], **SMALL, callback=lambda *_: pytest.fail("drew before it checked"))
    with pytest.raises(linocut.Error, match="its own pipeline"):
        demo("a", **SMALL, callback=lambda *_: demo("b"))
    assert demo("a", **SMALL).png() == before


def test_another_thread_runs_meanwhile_and_ctrl_c_stops(demo):
    """The signal comes from a thread that could not run while the GIL was held."""
    before, started = demo("a", **SMALL).png(), threading.Event()

    def interrupt():
        started.wait()
        ticks = 0
        while len(steps) < 2:
            ticks += 1
            time.sleep(0.001)
        steps.append(ticks)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    steps = []
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        demo("a", **SLOW, callback=lambda *_: (steps.append(0), started.set()))
    assert max(steps) > 3
    assert demo("a", **SMALL).png() == before


@pytest.mark.parametrize(
    "ending",
    [
        "threading.Thread(target=lambda: pipe('a', num_inference_steps=1000), daemon=True).start(); time.sleep(0.2)",
        "if not os.fork():\n try: pipe('a')\n except linocut.Error: os._exit(0)\n os._exit(1)\nsys.exit(os.wait()[1])",
    ],
    ids=["a daemon thread is drawing", "a fork is refused"],
)
def test_a_script_ends_quietly(ending):
    script = "import linocut, os, sys, threading, time\npipe = linocut.Pipeline.from_pretrained('demo', device='cpu')\n"
    command = [sys.executable, "-W", "ignore", "-c", script + "pipe('a')\n" + ending]
    for _ in range(4):
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stderr) == (0, "")


def test_threads_take_turns(demo):
    def one(seed):
        return demo("a", **SMALL | {"seed": seed}).png()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(one, range(8))) == list(map(one, range(8)))


def test_quantize_verify_and_inspect(demo, tmp_path):
    options = {"exclude": ["*layers.0.*", "*layers.1.*"], "pin": {"*layers.2.*": "int8"}, "device": "cpu"}
    assert linocut.quantize("demo", tmp_path / "a", "fp8", **options)["output"] == str(tmp_path / "a")
    flags = ["--exclude", "*layers.0.*", "*layers.1.*", "--pin", "*layers.2.*=int8"]
    programs.linocut("quantize", "-m", "demo", "-o", tmp_path / "b", "--scheme", "fp8", *flags)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert linocut.inspect(tmp_path / "a") == programs.linocut("inspect", tmp_path / "a")

    limits = {"device": "cpu", "prompt": "-a red circle", "steps": 1, "max_load_ratio": 2}
    assert linocut.verify(tmp_path / "a", "demo", **limits)["passed"]
    with pytest.raises(linocut.Error, match="velocity"):
        linocut.verify(tmp_path / "a", "demo", **limits, max_velocity_error=1e-6)
    with pytest.raises(linocut.Error, match="force"):
        linocut.quantize("demo", tmp_path / "a", "fp8")
    with pytest.raises(linocut.Error, match="fp9"):
        linocut.quantize("demo", tmp_path / "a", "fp9", force=True)


def test_a_type_checker_knows_the_package(tmp_path):
    (tmp_path / "user.py").write_text("""import linocut
pipeline = linocut.Pipeline.from_pretrained("demo", quantize="fp8")
reveal_type(pipeline("a", seed=1).images[0])
pipeline("a", width="wide")
linocut.quantize("demo", "out", "fp9")""")
    environment = {"MYPYPATH": str(programs.ROOT / "python")}
    command = [sys.executable, "-m", "mypy", "user.py"]
    said = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert re.findall(r"^(\S+) error", said, re.MULTILINE) == ["user.py:4:", "user.py:5:"], said
    assert "PIL.Image.Image" in said
