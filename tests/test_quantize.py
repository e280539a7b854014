"""Checkpoints: what they hold, and that writing one loses nothing."""

import copy
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import random_models
import torch
from programs import BUILD, assert_refused, contents, draw, edit_json, linocut, small_image
from random_models import RECIPES
from safetensors.torch import load_file, save_file


def quantize(model, *options, **process_options):
    return linocut("quantize", "-m", model, "--scheme", "fp8", *options, **process_options)


@pytest.mark.parametrize("name", RECIPES)
def test_a_checkpoint_stands_alone_and_draws_what_quantizing_at_load_draws(folder_of, name, device, tmp_path):
    source = shutil.copytree(folder_of(name), tmp_path / "source")
    at_load = draw(source, tmp_path / "a.png", "--quantize", "fp8", "--cfg", 2, device=device)
    report = quantize(source, "-o", tmp_path / "fp8")
    shutil.rmtree(source)
    assert draw(tmp_path / "fp8", tmp_path / "b.png", "--cfg", 2, device=device) == at_load
    assert report["format_version"] == 2 and report["components"]["transformer"]["precision"] == "fp8"


def test_codes_and_scales_are_pytorchs(model, tmp_path):
    path = model / "transformer/diffusion_pytorch_model.safetensors"
    dense = load_file(path)
    dense["layers.0.attention.to_q.weight"][3] = 0
    dense["layers.0.attention.to_k.weight"] *= 1e4
    dense["layers.0.feed_forward.w2.weight"][:] = 0
    save_file(dense, path)
    quantize(model, "-o", tmp_path / "fp8")
    stored = load_file(tmp_path / "fp8/transformer/linocut-01.safetensors")

    large = [name for name in dense if re.search(r"\.(to_[qkv]|to_out\.0|w[123])\.weight", name)]
    assert set(stored) == set(dense) | {name + "_scale" for name in large} and len(large) == 5 * 7
    for name, weight in dense.items():
        if name not in large:
            assert torch.equal(stored[name], weight)
            continue
        scale = stored[name + "_scale"]
        expected = (weight.float().abs().amax(1, keepdim=True) / 448).clamp(min=1e-18)
        torch.testing.assert_close(scale, expected, rtol=2e-7, atol=0)
        codes = (weight.float() * (1 / scale)).to(torch.float8_e4m3fn)
        assert torch.equal(stored[name].view(torch.uint8), codes.view(torch.uint8))
    draw(tmp_path / "fp8", tmp_path / "a.png")


def test_scales_of_any_float_type_and_shape_load(model, tmp_path):
    quantize(model, "-o", tmp_path / "fp8")
    tensors = load_file(tmp_path / "fp8/transformer/linocut-01.safetensors")
    path = model / "transformer/diffusion_pytorch_model.safetensors"
    q, k, v = (f"layers.0.attention.to_{letter}.weight_scale" for letter in "qkv")
    tensors |= {name: torch.full_like(tensors[name], value) for name, value in ((q, 2**-9), (k, 8), (v, 2**-12))}
    save_file(tensors, path)
    expected = draw(model, tmp_path / "a.png")
    save_file(tensors | {q: tensors[q][0, 0].half(), k: tensors[k][0].bfloat16(), v: tensors[v][:, 0]}, path)
    assert draw(model, tmp_path / "a.png") == expected


def test_only_force_replaces_a_checkpoint_and_nothing_replaces_other_files(model, folder_of, tmp_path):
    target = tmp_path / "fp8"
    target.mkdir()
    quantize(model, "-o", f"{target}/")
    first = contents(target)
    assert_refused(["quantize", "-m", folder_of("narrow"), "-o", target], target, "--force")
    assert_refused(["quantize", "-m", tmp_path, "-o", target, "--force"], "model_index.json")
    assert contents(target) == first
    quantize(folder_of("narrow"), "-o", target, "--force")
    assert contents(target) != first

    dense = contents(model)
    assert_refused(["quantize", "-m", model, "-o", model, "--force"], model, "not a linocut checkpoint")
    assert_refused(["quantize", "-m", model, "-o", model / "model_index.json", "--force"], "not a linocut checkpoint")
    assert contents(model) == dense and sorted(tmp_path.iterdir()) == [target, model]


def test_a_full_disk_leaves_the_earlier_output(model, tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    quantize(model, "-o", tmp_path / "fp8")
    draw(model, tmp_path / "a.png")
    before = contents(tmp_path)
    command = ["quantize", "-m", model, "-o", tmp_path / "fp8", "--force"]
    assert_refused(command, "fp8/", "space", preexec_fn=limited)
    assert_refused(small_image(model, "-o", tmp_path / "a.png", "--seed", 9), "a.png", "space", preexec_fn=limited)
    assert contents(tmp_path) == before


def test_a_later_format_asks_for_an_upgrade(model, tmp_path):
    quantize(model, "-o", tmp_path / "fp8")
    edit_json(tmp_path / "fp8/linocut.json", format_version=99)
    assert_refused(["inspect", tmp_path / "fp8"], "linocut.json", "99", "Upgrade")


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    recipe = copy.deepcopy(RECIPES["wide"])
    recipe.transformer |= {"dim": 1536, "n_heads": 12, "n_layers": 8, "n_refiner_layers": 0}
    recipe.dtype, recipe.shard_size = torch.bfloat16, "10GB"
    folder = random_models.save(recipe, tmp_path_factory.mktemp("large"))
    yield folder
    shutil.rmtree(folder)


def on_two_cores():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def test_the_dense_transformer_never_sits_in_memory(large_model, tmp_path):
    dense_gb = (large_model / "transformer/diffusion_pytorch_model.safetensors").stat().st_size / 1e9
    report = linocut(*small_image(large_model, "--quantize", "fp8", "-o", tmp_path / "a.png"), preexec_fn=on_two_cores)
    assert report["peak_gb"] - report["idle_gb"] < 0.65 * dense_gb

    command = [BUILD / "bin/linocut", "quantize", "-m", large_model, "-o", tmp_path / "fp8", "--scheme", "fp8"]
    peaks = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=on_two_cores) as process:
        while process.poll() is None:
            peaks += re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            time.sleep(0.005)
    assert process.returncode == 0 and int(peaks[-1]) * 1024 / 1e9 < 0.15 * dense_gb
    shutil.rmtree(tmp_path / "fp8")


def test_ctrl_c_leaves_no_checkpoint(large_model, tmp_path):
    command = [BUILD / "bin/linocut", "quantize", "-m", large_model, "-o", tmp_path / "fp8", "--scheme", "fp8"]
    with subprocess.Popen(command, preexec_fn=on_two_cores) as process:
        while not any(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and not any(tmp_path.iterdir())


def test_a_killed_build_leaves_nothing_that_passes_for_a_checkpoint(large_model, model, tmp_path):
    output = tmp_path / "built/fp8"
    command = [BUILD / "bin/linocut", "quantize", "-m", large_model, "-o", output, "--scheme", "fp8"]
    with subprocess.Popen(command, preexec_fn=on_two_cores) as process:
        while not any(output.parent.glob("*/*/transformer/*.safetensors")) and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    (left,) = output.parent.iterdir()
    assert left != output
    assert_refused(["verify", left / "new"], "no receipt")
    assert_refused(small_image(left / "new"), "receipt", "missing")
    quantize(model, "-o", output)
    assert list(output.parent.iterdir()) == [output]
