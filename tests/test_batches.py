"""`generate --prompts`."""

import json
import signal
import subprocess
import time

import pytest
from PIL import Image
from programs import BUILD, assert_refused, contents, draw, linocut, run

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


@pytest.mark.parametrize("as_json", [False, True])
def test_files_as_people_save_them(as_json, tmp_path):
    lines = [json.dumps({"prompt": prompt}) for prompt in PROMPTS] if as_json else PROMPTS
    linocut(*batch(tmp_path, "\n".join(PROMPTS) + "\n", "--seed", 1))
    for text in ("\ufeff" + "\r\n".join(lines), "\n \n" + " \t\n\n".join(lines) + "\n\n", "\r\ufeff".join(lines)):
        report = linocut(*batch(tmp_path, text, "--seed", 1))
        assert (report["files"], report["skipped"]) == ([], 3)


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


def test_a_model_that_was_written_again_draws_anew(tmp_path):
    command = batch(tmp_path, "a")
    command[command.index("demo")] = tmp_path / "model"
    for scheme in ("fp8", "int8"):
        linocut("quantize", "-m", "demo", "-o", tmp_path / "model", "--scheme", scheme, "--force")
        assert [len(linocut(*command)["files"]) for _ in range(2)] == [1, 0]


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
    assert_refused(batch(tmp_path, '[\n{"prompt": "a"}\n]', name="a.json"), "line 1", "on each line")
    assert_refused(batch(tmp_path, "prompt,seed\na,1", name="a.csv"), "JSON Lines")
    assert run("linocut", *batch(tmp_path, "a", "-p", "b")).returncode == 2
    assert run("linocut", "generate", "-m", "demo").returncode == 2
    assert "name a folder" in run("linocut", "generate", "-m", "demo", "--prompts", "a", "-o", "a.png").stderr
    (tmp_path / "out").write_text("mine")
    assert_refused(batch(tmp_path, "a"), "not a folder")
