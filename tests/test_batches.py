"""`generate --prompts`."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from comfy_folder import ComfyFolder
from PIL import Image
from programs import BUILD, ROOT, assert_refused, contents, draw, edit_json, linocut, run, small_image
from test_lora import Adapter, large_layers

PROMPTS = ["a red circle", "{red|blue} square 🦊", "a green triangle"]


def batch(folder, text, *options, name="prompts.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    given = ["--prompts", folder / name, "-o", folder / "out"]
    return ["generate", "-m", "demo", "--device", "cpu", "-W", 32, "-H", 48, "--steps", 2, *given, *options]


def test_each_line_is_what_generate_draws(tmp_path):
    settings = {"prompt": "a\nb", "size": "48x32", "steps": 3.0, "guidance_scale": 1.5, "seed": 9, "n": 2, "rng": None}
    report = linocut(*batch(tmp_path, f"{PROMPTS[1]}\n{json.dumps(settings)}\n", "--seed", 5))
    files = sorted((tmp_path / "out").iterdir())
    assert list(map(str, files)) == report["files"] and [image["seed"] for image in report["images"]] == [5, 9, 10]
    assert files[0].read_bytes() == draw("demo", tmp_path / "a.png", "-p", PROMPTS[1])
    options = ["-p", "a\nb", "-W", 48, "-H", 32, "--steps", 3, "--cfg", 2.5, "--seed", 10]
    assert files[2].read_bytes() == draw("demo", tmp_path / "a.png", *options)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_where_it_stopped(stop, tmp_path):
    command = batch(tmp_path, "\n".join(f"prompt {i}" for i in range(30)), "--count", 2)
    with subprocess.Popen([BUILD / "bin/linocut", *map(str, command)], stderr=subprocess.DEVNULL) as process:
        while len(list(tmp_path.glob("out/0*.png"))) < 3:
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(stop)
    before = {path: path.read_bytes() for path in tmp_path.glob("out/0*.png")}
    report = linocut(*command)
    assert report["skipped"] == len(before) < 60 and len(report["files"]) == 60 - len(before)
    assert all(path.read_bytes() == png for path, png in before.items())
    prompts = [Image.open(path).text["parameters"].split("\n")[0] for path in sorted(tmp_path.glob("out/0*.png"))]
    assert prompts == [f"prompt {i // 2}" for i in range(60)]


def test_a_change_draws_anew_and_replaces_nothing(tmp_path):
    linocut(*batch(tmp_path, "a\nb"))
    first = contents(tmp_path / "out")
    for text, options, drawn in [
        ("a\nc", [], 1),
        ("a\nb", ["--count", 2], 2),
        ("a\nb", ["--cfg", 2], 2),
        ("a\nb", ["--quantize", "fp8"], 2),
        ("a\nb", ["--seed", 0], 2),
        ("a\nb", ["--vram-limit", "8G", "--cfg", 1], 0),
    ]:
        assert len(linocut(*batch(tmp_path, text, *options))["files"]) == drawn
    assert first.items() <= contents(tmp_path / "out").items()


def on(model, command):
    return [model if argument == "demo" else argument for argument in command]


def drawn_twice(command, **options):
    return [len(linocut(*command, **options)["files"]) for _ in range(2)]


def test_a_checkpoint_that_was_written_again_draws_anew(tmp_path):
    for scheme in ("fp8", "fp8-weight-only"):
        linocut("quantize", "-m", "demo", "-o", tmp_path / "model", "--scheme", scheme, "--force")
        assert drawn_twice(on(tmp_path / "model", batch(tmp_path, "a"))) == [1, 0]


def test_any_file_that_the_model_uses_draws_anew_and_no_other(tmp_path):
    model = shutil.copytree(ROOT / "demo/model", tmp_path / "model")
    command = on(model, batch(tmp_path, "a"))
    linocut(*command)
    (model / "transformer/notes.txt").write_text("mine")
    assert linocut(*command)["skipped"] == 1
    for path in model.glob("*/*.safetensors"):
        # With the same size and date, as from an archive.
        status, data = path.stat(), bytearray(path.read_bytes())
        data[len(data) // 8 * 4] ^= 1
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert drawn_twice(command) == [1, 0], path
    for name in ("scheduler/scheduler_config.json", "vae/config.json", "tokenizer/tokenizer.json"):
        edit_json(model / name)
        assert drawn_twice(command) == [1, 0], name


def test_so_do_the_files_that_are_found_in_a_comfyui(base, tmp_path):
    comfy = ComfyFolder(tmp_path / "ComfyUI")
    parts = comfy.add_model("z-image", base.folder)
    ink = Adapter(base.pipeline.transformer, large_layers(base)).save(comfy.models / "loras/ink.safetensors")
    command = on(parts.transformer, batch(tmp_path, "a <lora:ink:0.8>"))
    linocut(*command)
    shutil.copy(ink, ink.with_stem("other"))
    assert linocut(*command)["skipped"] == 1
    for path in (parts.text_encoder, parts.vae, parts.tokenizer / "merges.txt", ink):
        os.utime(path, (1, 1))
        assert drawn_twice(command) == [1, 0], path


def test_a_picture_that_is_not_whole_is_drawn_again(tmp_path):
    command = batch(tmp_path, "a\nb\nc\nd", "--seed", 1)
    files = linocut(*command)["files"]
    whole = contents(tmp_path / "out")
    os.truncate(files[0], 0)
    os.truncate(files[1], 200)
    os.truncate(files[2], 200)
    os.truncate(files[2], 4000)
    assert linocut(*command)["files"] == files[:3] and contents(tmp_path / "out") == whole


def test_a_tag_in_a_prompt_applies_a_lora(base, tmp_path):
    def drawn(*options):
        return draw(base.folder, tmp_path / "a.png", *options, cwd=tmp_path)

    ink = Adapter(base.pipeline.transformer, large_layers(base)).save(tmp_path / "ink.safetensors")
    expected = drawn("--lora", f"{ink}:0.8")
    assert drawn("-p", "a red <lora:ink:0.8> fox") == drawn("-p", f"<LoRA:{ink}:.8> a red fox") == expected
    assert drawn("-p", "a red fox <lora:ink:0.8>", "--lora", ink) == expected
    assert drawn("-p", "a red fox<lyco:ink>") == drawn("--lora", ink) != expected

    command = on(base.folder, batch(tmp_path, "a red fox <lora:ink:0.8>", "--seed", 5, "--cfg", 1))
    assert drawn_twice(command, cwd=tmp_path) == [1, 0] and list(contents(tmp_path / "out").values()) == [expected]
    Adapter(base.pipeline.transformer, large_layers(base), seed=1).save(ink)
    assert drawn_twice(command, cwd=tmp_path) == [1, 0]


@pytest.mark.parametrize(
    "options, words",
    [
        (["-p", "a <lora:absent:0.8>"], "absent"),
        (["-p", "a <lora:ink:0,8>"], "<lora:NAME:0.8>"),
        (["-p", "a <lora:ink:0.8"], "<lora:NAME:0.8>"),
        (["-p", "a <lo<lora:ink>ra:other>"], "<lora:NAME:0.8>"),
        (["--negative-prompt", "<lora:ink>"], "negative prompt"),
    ],
)
def test_a_tag_is_never_drawn_as_words(options, words, tmp_path):
    assert_refused(small_image("demo", *options), words, cwd=tmp_path)


def test_a_cut_prompt_shows_in_the_report(tmp_path):
    short, long, longer = linocut(*batch(tmp_path, "a\n" + "a " * 600 + "\n" + "a " * 610))["images"]
    assert short["cut_tokens"] == 0 and 0 < long["cut_tokens"] == longer["cut_tokens"] - 10


@pytest.mark.parametrize("own, spins", [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_idle_threads_soon_give_up_their_cores(own, spins, tmp_path):
    kept = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    result = run("linocut", *batch(tmp_path, "a"), env=kept | own | {"OMP_DISPLAY_ENV": "verbose"})
    assert f"GOMP_SPINCOUNT = '{spins}'" in result.stderr


@pytest.mark.parametrize(
    "line, words",
    [
        ('{"prompt": "a", "step": 2}', ["line 3", '"step" is not a setting']),
        ('{"prompt": "a", "width": 17}', ["line 3", "width of 17"]),
        ('{"prompt": "a", "seed": -1}', ["line 3", "seed must be"]),
        ('{"prompt": "a", "cfg": 2, "guidance_scale": 1}', ["line 3", "Give one"]),
        ('{"prompt": "a", "loras": ["missing.safetensors"]}', ["line 3", "missing.safetensors"]),
        (json.dumps({"prompt": "a", "loras": [__file__]}), ["line 3", "test_batches.py"]),
        ('{"prompt": "a", "width": 4096, "height": 4096}', ["line 3", "too little memory"]),
        ("a\0", ["UTF-8"]),
        ('{"seed": 1}', ["line 3", "prompt is missing"]),
        ('{"prompt": "a"', ["line 3", "not valid JSON"]),
        ("caf\xe9", ["UTF-8"]),
    ],
)
def test_a_bad_line_is_found_before_any_is_drawn(line, words, tmp_path):
    assert_refused(
        batch(tmp_path, f"good\r\n\r\n{line}".encode("latin-1"), "--vram-limit", "0.3G"), "prompts.txt", *words
    )
    assert not (tmp_path / "out").exists()


def test_usage(tmp_path):
    assert_refused(batch(tmp_path, " \n"), "has no prompts")
    assert_refused(batch(tmp_path, '"a"', name="a.jsonl"), "line 1", "JSON object")
    assert run("linocut", *batch(tmp_path, "a", "-p", "b")).returncode == 2
    assert run("linocut", "generate", "-m", "demo").returncode == 2
    assert "name a folder" in run("linocut", "generate", "-m", "demo", "--prompts", "a", "-o", "a.png").stderr
    (tmp_path / "out").write_text("mine")
    assert_refused(batch(tmp_path, "a"), "not a folder")
