"""Receipts, and what `verify` and `generate` make of a checkpoint that does not match its own."""

import html
import json
import random
import shutil

import pytest
import random_models
import torch
from checkpoints import file_record, receipt_of, rotate, sign, tensors_of
from hub_mock import MockHub
from programs import ROOT, assert_refused, contents, draw, linocut, run, small_image
from random_models import RECIPES
from safetensors.torch import save_file

SHARD = "transformer/linocut-01.safetensors"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    linocut("quantize", "-m", "demo", "-o", folder, "--device", "cpu")
    return folder


@pytest.fixture
def checkpoint(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "checkpoint")


def assert_both_refuse(checkpoint, *words):
    assert_refused(["verify", checkpoint], *words)
    source = ["-i", ROOT / "tests/data/format-1.png"] if "vae_encoder" in str(words) else []
    assert_refused(small_image(checkpoint, *source, "-o", checkpoint.parent / "a.png"), *words)
    assert not (checkpoint.parent / "a.png").exists()


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_the_receipt_accounts_for_every_file(pristine):
    receipt = receipt_of(pristine)
    files = {str(name) for name in contents(pristine)} - {"linocut.json"}
    assert receipt["files"] == {name: file_record(pristine / name) for name in files}
    assert receipt["source"] == {"model": "demo", "revision": ""} and receipt["needs"]["weight_bytes"] > 0
    assert "8.0 or later" in receipt["needs"]["device"]
    transformer = receipt["components"]["transformer"]
    assert transformer["quantized_layers"] == 4 * 7 and all(
        0 < layer["error"] <= 0.04 for layer in transformer["layers"]
    )
    assert linocut("verify", pristine)["passed"]


@pytest.mark.parametrize("count", [4e54, -1, 0.5])
def test_a_count_that_is_none_is_refused(checkpoint, count):
    sign(checkpoint, receipt_of(checkpoint) | {"needs": {"weight_bytes": count}})
    assert_refused(["inspect", checkpoint], "linocut.json", "weight_bytes")


def test_a_flipped_bit_in_any_file_is_refused(checkpoint):
    rng = random.Random(0)
    for name, data in contents(checkpoint).items():
        for offset in (20, rng.randrange(len(data)), rng.randrange(len(data)), -1):
            flip(checkpoint / name, offset)
            assert_both_refuse(checkpoint, name)
            flip(checkpoint / name, offset)


@pytest.mark.parametrize(
    "file, tensor",
    [
        (SHARD, "layers.2.feed_forward.w3.weight"),
        (SHARD, "layers.2.feed_forward.w3.weight_scale"),
        (SHARD, "layers.1.attention.to_q.pre_quant_scale"),
        (SHARD, "x_pad_token"),
        ("text_encoder/linocut-01.safetensors", "embed_tokens.weight"),
        ("vae/linocut-01.safetensors", "decoder.up_blocks.0.upsamplers.0.conv.weight"),
    ],
)
def test_the_damaged_tensor_is_named(checkpoint, file, tensor):
    data = (checkpoint / file).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    flip(checkpoint / file, start + json.loads(data[8:start])[tensor]["data_offsets"][1] - 2)
    assert_both_refuse(checkpoint, file, f'"{tensor}"', "checksum")
    component = file.split("/")[0]
    assert_refused(small_image("demo", f"--{component.replace('_', '-')}", checkpoint / component), f'"{tensor}"')


def test_a_missing_file_is_named(checkpoint, tmp_path):
    for name in contents(checkpoint):
        shutil.move(checkpoint / name, tmp_path / "aside")
        assert_both_refuse(checkpoint, name if name.parent.name == "vae_encoder" else name.name)
        shutil.move(tmp_path / "aside", checkpoint / name)
    assert_refused(small_image("demo", "--transformer", shutil.copy(checkpoint / SHARD, tmp_path)), "receipt")


def test_another_models_shard_is_refused(model, tmp_path):
    other = random_models.save(RECIPES["odd"], tmp_path / "other", seed=1)
    for source in (model, other):
        linocut("quantize", "-m", source, "-o", f"{source}-fp8", "--scheme", "fp8")
    shutil.copy(tmp_path / "other-fp8" / SHARD, tmp_path / "model-fp8" / SHARD)
    assert_both_refuse(tmp_path / "model-fp8", SHARD, "another checkpoint")


def test_a_wrong_count_of_quantized_layers_is_refused(checkpoint):
    receipt = receipt_of(checkpoint)
    receipt["components"]["transformer"]["quantized_layers"] -= 1
    sign(checkpoint, receipt)
    assert_both_refuse(checkpoint, "27 quantized layers", "there are 28")


def test_a_checkpoint_travels_through_the_hub_and_records_its_source(tmp_path):
    with MockHub(ROOT / "demo/model", "org/dense") as hub:
        online = hub.environment(tmp_path / "hf", HF_HUB_OFFLINE=None)
        linocut("quantize", "-m", "org/dense", "-o", tmp_path / "int8", "--scheme", "int8", env=online)
    (snapshot,) = (tmp_path / "hf").rglob("snapshots/*")
    assert receipt_of(tmp_path / "int8")["source"] == {"model": "org/dense", "revision": snapshot.name}
    with MockHub(tmp_path / "int8", "org/int8") as hub:
        online = hub.environment(tmp_path / "hf", HF_HUB_OFFLINE=None)
        assert draw("org/int8", tmp_path / "a.png", env=online) == draw(tmp_path / "int8", tmp_path / "b.png")


def verify(checkpoint, *options, against="demo", device="cpu"):
    result = run("linocut", "verify", checkpoint, "--against", against, "--device", device, "--json", *options)
    report = json.loads(result.stdout)
    failed = [name for name, check in report["checks"].items() if not check["passed"]]
    assert result.returncode == (1 if failed else 0) and report["passed"] == (not failed)
    return report, failed


@pytest.mark.parametrize("scheme", ["auto", "int8", "fp8", "fp8-calibrated", "fp8-weight-only", "nvfp4"])
def test_a_sound_checkpoint_passes_and_gets_a_report(scheme, device, tmp_path):
    linocut("quantize", "-m", "demo", "-o", tmp_path / "a", "--scheme", scheme, "--device", device)
    prompt = "a red <b>circle</b> on a blue background"
    report, failed = verify(tmp_path / "a", "--report", tmp_path / "report.html", "-p", prompt, device=device)
    assert not failed and "identical" in report["checks"]["images"]["detail"], report
    assert report["velocity_error"] > 0 and [image["prompt"] for image in report["images"]] == [prompt]
    page = (tmp_path / "report.html").read_text()
    assert "layers.3.feed_forward.w2" in page and prompt in html.unescape(page) and "<b>circle" not in page


def test_each_limit_is_an_option(pristine):
    assert verify(pristine, "--max-velocity-error", 0.001)[1] == ["velocity"]
    assert verify(pristine, "--max-load-ratio", 0.3)[1] == ["load peak"]
    assert_refused(["verify", pristine, "--against", pristine, "--device", "cpu"], "already quantized")


def test_right_hashes_and_wrong_scales_are_refused(checkpoint):
    tensors = tensors_of(checkpoint / "transformer")
    wrong = {name: tensor.flip(0) * 2 for name, tensor in tensors.items() if name.endswith("w1.weight_scale")}
    save_file(tensors | wrong, checkpoint / SHARD, {"linocut_format_version": "1"})
    sign(checkpoint, receipt_of(checkpoint))
    assert linocut("verify", checkpoint)["passed"]
    report, failed = verify(checkpoint)
    assert failed == ["images", "velocity"] and "LPIPS cannot be computed" in report["checks"]["images"]["detail"]


def test_a_quantizer_that_agrees_with_itself_but_is_wrong_is_refused(with_outliers, tmp_path):
    """INT8 without smoothing, as the first release wrote it."""
    linocut("quantize", "-m", with_outliers, "-o", tmp_path / "a", "--scheme", "int8")
    tensors, dense = tensors_of(tmp_path / "a/transformer"), tensors_of(with_outliers / "transformer")
    for name in [name.removesuffix("_scale") for name in tensors if name.endswith("weight_scale")]:
        rotated = rotate(dense[name])
        scale = rotated.abs().amax(1, keepdim=True) / 127
        tensors |= {name: (rotated / scale).round().to(torch.int8), f"{name}_scale": scale.float()}
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith("pre_quant_scale")}
    save_file(tensors, tmp_path / "a" / SHARD, {"linocut_format_version": "1"})
    sign(tmp_path / "a", receipt_of(tmp_path / "a"))
    assert "velocity" in verify(tmp_path / "a", against=with_outliers)[1]


def test_the_budget_follows_the_layers_shares(tmp_path):
    linocut("quantize", "-m", "demo", "-o", tmp_path / "a", "--scheme", "int8", "--pin", "*layers.0.*.to_out.0=nvfp4")
    report, failed = verify(tmp_path / "a")
    share = 1 / (4 * (4 + 3 * 8 / 3))  # of four blocks' square matrices
    budget = 100 * (share * 0.4**2 + (1 - share) * 0.1**2) ** 0.5
    assert not failed and f"may be {budget:.3g}%" in report["checks"]["velocity"]["detail"]


@pytest.mark.parametrize(
    "options", [["--scheme", "none", "--text-encoder-scheme", "fp8"], ["--scheme", "fp8", "--exclude", "*layers.0.*"]]
)
def test_a_sound_checkpoint_that_is_partly_dense_passes(options, tmp_path):
    linocut("quantize", "-m", "demo", "-o", tmp_path / "a", *options)
    assert verify(tmp_path / "a")[1] == []


def test_a_sealed_nan_is_found(checkpoint):
    tensors = tensors_of(checkpoint / "vae")
    tensors["decoder.conv_out.bias"][1] = torch.nan
    save_file(tensors, checkpoint / "vae/linocut-01.safetensors", {"linocut_format_version": "1"})
    sign(checkpoint, receipt_of(checkpoint))
    assert_refused(["verify", checkpoint], "decoder.conv_out.bias", "not finite")
