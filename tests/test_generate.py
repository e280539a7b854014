"""The command line of `generate`, `inspect` and `bench`, on good input."""

import json
import os
import pty
import shutil
import signal
import subprocess

import pytest
import random_models
from hub_mock import MockHub
from PIL import Image
from programs import BUILD, assert_refused, draw, edit_json, linocut, run, small_image
from random_models import RECIPES
from transformers import AutoTokenizer


def test_the_png_carries_its_settings_as_text(model, tmp_path):
    prompt = 'a "fox" <b>在雪地里</b>\nsecond line 🦊'
    draw(model, tmp_path / "new/a.png", "-p", prompt, "--cfg", 2.5, "--negative-prompt", "blur", "--seed", "010")
    image = Image.open(tmp_path / "new/a.png")
    assert (image.size, image.mode) == ((32, 48), "RGB")
    settings = "Steps: 2, Sampler: Euler, CFG scale: 2.5, Seed: 10, Size: 32x48, Model: z-image,"
    assert image.text["parameters"].startswith(f"{prompt}\nNegative prompt: blur\n{settings}")
    assert str(tmp_path) not in image.text["parameters"]


def test_an_image_of_a_series_equals_its_seed_alone(model, device, tmp_path):
    report = linocut(*small_image(model, "--count", 3, "-o", tmp_path / "a.png", device=device))
    assert report["files"] == [str(tmp_path / f"a-{i}.png") for i in (1, 2, 3)]
    assert [image["seed"] for image in report["images"]] == [5, 6, 7]
    assert report["precision"] == {"text_encoder": "bf16", "transformer": "bf16", "vae": "bf16"}
    assert report["device"] == ("cpu" if device == "cpu" else "cuda:0")
    assert "portable" in report["card"] or device != "cuda-portable"
    assert report["peak_gb"] > 0 and report["seconds"] > 0
    assert (tmp_path / "a-3.png").read_bytes() == draw(model, tmp_path / "b.png", "--seed", 7, device=device)
    assert Image.open(tmp_path / "a-1.png").tobytes() != Image.open(tmp_path / "a-2.png").tobytes()


def test_the_default_name_never_replaces_a_picture(model, tmp_path):
    (tmp_path / "out.png").write_text("mine")
    assert linocut(*small_image(model, "--count", 2), cwd=tmp_path)["files"] == ["out-2.png", "out-3.png"]
    assert (tmp_path / "out.png").read_text() == "mine"


def test_defaults_come_from_the_variant(model, tmp_path):
    command = ["generate", "-m", model, "-p", "x", "-W", 16, "-H", 16, "--device", "cpu", "-o", tmp_path / "a.png"]

    def defaults(*options):
        report = linocut(*command, *options)
        return report["variant"], report["steps"], report["cfg"]

    assert defaults() == ("z-image", 50, 5)
    assert defaults("--variant", "z-image-turbo") == ("z-image-turbo", 8, 1)
    edit_json(model / "scheduler/scheduler_config.json", shift=3.0)
    assert defaults() == ("z-image-turbo", 8, 1)
    edit_json(model / "scheduler/scheduler_config.json", shift=2.0)
    assert_refused(command, "--variant", "z-image-turbo")
    assert defaults("--steps", 3, "--cfg", 1) == (None, 3, 1)


def test_the_user_is_told_what_was_not_used(model, tmp_path):
    options = ["-p", "x7 " * 400, "--negative-prompt", "blur", "-o", tmp_path / "a.png"]
    result = run("linocut", *small_image(model, *options))
    assert result.returncode == 0 and result.stdout == f"{tmp_path / 'a.png'}\n"
    assert "cut to its first 512" in result.stderr and "negative prompt has no effect" in result.stderr


def test_a_cut_prompt_shows_in_the_json(model, tmp_path):
    prompt = "x7 " * 400
    tokenizer = AutoTokenizer.from_pretrained(model / "tokenizer")
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
    )
    report = linocut(*small_image(model, "-p", prompt, "-o", tmp_path / "a.png"))
    assert report["images"][0]["cut_tokens"] == len(tokenizer.encode(text)) - 512


@pytest.mark.parametrize(
    "component, file",
    [
        ("transformer", "diffusion_pytorch_model.safetensors"),
        ("text_encoder", "model.safetensors"),
        ("vae", "diffusion_pytorch_model.safetensors"),
        ("tokenizer", "tokenizer.json"),
    ],
)
def test_one_component_can_be_replaced(model, component, file, tmp_path):
    other = random_models.save(RECIPES["odd"], tmp_path / "other", seed=1)
    tokenizer = other / "tokenizer/tokenizer.json"
    edit_json(tokenizer, model=json.loads(tokenizer.read_bytes())["model"] | {"merges": []})
    (other / "tokenizer/tokenizer_config.json").unlink()
    mixed = shutil.copytree(model, tmp_path / "mixed")
    shutil.rmtree(mixed / component)
    shutil.copytree(other / component, mixed / component)
    expected = draw(mixed, tmp_path / "a.png")
    assert expected != draw(model, tmp_path / "a.png")

    option = "--" + component.replace("_", "-")
    alone = shutil.copy(other / component / file, tmp_path / ("alone." + file.split(".")[-1]))
    for replacement in (other, other / component, alone):
        assert draw(model, tmp_path / "a.png", option, replacement) == expected
    linocut("quantize", "-m", model, option, alone, "-o", tmp_path / "fp8", "--scheme", "fp8")
    assert draw(tmp_path / "fp8", tmp_path / "a.png") == draw(mixed, tmp_path / "b.png", "--quantize", "fp8")


def test_configs_saved_on_windows_work(model, tmp_path):
    expected = draw(model, tmp_path / "a.png")
    for path in model.rglob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert draw(model, tmp_path / "a.png") == expected


def test_a_hub_id_downloads_only_what_is_needed(folder_of, tmp_path):
    repository = shutil.copytree(folder_of("wide"), tmp_path / "repository")
    unneeded = ["README.md", "vae/diffusion_pytorch_model.bin", "tokenizer/merges.txt"]
    for name in unneeded:
        (repository / name).write_text(name)
    expected = draw(repository, tmp_path / "a.png")
    with MockHub(repository, "org/model") as hub:
        online = hub.environment(tmp_path / "hf", HF_HUB_OFFLINE=None)
        assert_refused(small_image("org/model", "-W", 17), "width", env=online)
        assert not any(name.endswith(".safetensors") for name in hub.downloads())
        assert draw("org/model", tmp_path / "a.png", env=online) == expected
        assert not set(unneeded) & set(hub.downloads())
        downloads = hub.downloads()
        assert draw(repository, tmp_path / "a.png", "--vae", "org/model/vae", env=online) == expected
        assert draw("org/model", tmp_path / "a.png", env=online | {"HF_HUB_OFFLINE": "1"}) == expected
        assert hub.downloads() == downloads
        assert_refused(small_image("org/typo"), "org/typo", "not a path", env=online)


def test_a_mistyped_path_is_not_sent_to_the_hub(model, tmp_path):
    (tmp_path / "clients/acme-v2").mkdir(parents=True)
    with MockHub(model, "clients/acme") as hub:
        here = {"env": hub.environment(tmp_path / "hf"), "cwd": tmp_path}
        for typed in ("clients/acme", "cleints/acme-v2"):
            assert_refused(small_image(typed), typed, "nearest is clients/acme-v2", **here)
        assert_refused(small_image(model, "--vae", "private/acme.safetensors"), "no such file", **here)
        assert not hub.requests
        assert draw("clients/acme@main", tmp_path / "a.png", **here)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_shows_progress_and_ctrl_c_stops_cleanly(model, stop, tmp_path):
    screen, terminal = pty.openpty()
    arguments = small_image(model, "--steps", 1000, "-W", 256, "-H", 256, "-o", tmp_path / "a.png")
    with subprocess.Popen([BUILD / "bin/linocut", *map(str, arguments)], stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"denoise      [" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(stop)
        assert process.wait(30) == 128 + stop
    os.close(screen)
    assert list(tmp_path.iterdir()) == [model]


def test_inspect_counts_what_diffusers_counts(folder_of):
    folder = folder_of("wide")
    report = linocut("inspect", folder)
    parameters = random_models.build(RECIPES["wide"]).transformer.num_parameters()
    assert (report["family"], report["variant"], report["format_version"]) == ("Z-Image", "z-image-turbo", None)
    assert report["components"]["transformer"]["parameters"] == parameters
    shards = [linocut("inspect", shard)["components"][shard.name] for shard in folder.glob("transformer/*.safetensors")]
    assert len(shards) > 1 and sum(shard["parameters"] for shard in shards) == parameters


def test_bench_reports_stages_that_add_up(model, device):
    options = ["-W", 64, "-H", 64, "--steps", 3, "--runs", 1, "--scheme", "fp8", "--device", device, "--profile"]
    report = linocut("bench", "-m", model, *options)
    passes = 3 * 2  # this variant is guided
    assert report["encode_s"] + passes * report["step_s"] + report["decode_s"] <= report["image_s"]
    assert 0 < report["load_peak_gb"] <= report["peak_gb"] and report["precision"]["transformer"] == "fp8"
    (joint,) = [row for row in report["profile"] if row["name"] == "attention 96x3x40"]
    assert joint["calls"] == passes * 3 and joint["seconds"] > 0
