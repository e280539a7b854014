"""The receipts that come with other programs' checkpoints, and `--sha256`."""

import hashlib
import json
import shutil

import pytest
import reference_models
from checkpoints import tensors_of
from foreign_files import write_torchao_shards
from foreign_references import assert_within_rounding, pixels, retrained
from plain_transformers import load, velocities_with
from programs import assert_refused, edit_json, linocut, small_image
from stages import linocut_stages

REVISION, OTHER_REVISION = "2c" * 20, "85" * 20
RECEIPT, COMPLETE, MODEL_RECEIPT = "QUANTIZATION_RECEIPT.json", "COMPLETE.json", "model_receipt.json"
SHARD = "diffusion_pytorch_model-00002-of-00002.bin"
MOSS = "moss-image-wide"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def release(family_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    model = shutil.copytree(family_model(MOSS), root / "model")
    (model / MODEL_RECEIPT).write_text(json.dumps({"revision": REVISION, "complete": True}))
    source, folder = model / "transformer", root / "variant/transformer"
    written = write_torchao_shards(folder, retrained(tensors_of(source)), "fp8-weight-only", source / "config.json")
    receipt = {"variant": "sft-fp8", "adapter": None, "lora": None, "student": None, "quantization": "fp8weightonly"}
    receipt |= {"selected_quantized_linears": len(written.arithmetic), "source_revision": REVISION}
    hashes = {path.name: sha256(path) for path in folder.glob("*.bin")}
    complete = {"variant": "sft-fp8", "verified_all_disk_weights": True, "checkpoint_sha256": hashes}
    (folder.parent / RECEIPT).write_text(json.dumps(receipt))
    (folder.parent / COMPLETE).write_text(json.dumps(complete))
    return root, written


@pytest.fixture
def folders(release, tmp_path):
    """The base model and the variant, which the test may damage."""
    return [shutil.copytree(release[0] / name, tmp_path / name) for name in ("model", "variant")]


def remove(path, key):
    content = json.loads(path.read_text())
    value = content.pop(key)
    path.write_text(json.dumps(content))
    return value


def test_a_variant_folder_computes_what_its_weights_define(release, device, tmp_path):
    root, written = release
    inputs = reference_models.make_inputs(MOSS, reference_models.STAGE_CASES[MOSS]["even"])
    found = linocut_stages(root / "model", device, "a fox", inputs, tmp_path, transformer=root / "variant")
    assert_within_rounding(found["velocity"], *velocities_with(load(MOSS, root / "model"), written, inputs))


def test_a_variant_folder_as_the_model(folders, tmp_path):
    model, variant = folders
    others = ["--text-encoder", model / "text_encoder", "--vae", model / "vae", "--tokenizer", model / "tokenizer"]
    expected = pixels(model, tmp_path, "--transformer", variant)
    assert pixels(variant, tmp_path, "--variant", "moss-image", *others) == expected
    assert linocut("verify", variant)["passed"]
    assert linocut("inspect", variant)["components"]["transformer"]["dialect"] == "torchao"
    edit_json(variant / RECEIPT, lora="style")
    assert_refused(small_image(variant, "--variant", "moss-image", *others), RECEIPT, "lora")


def test_the_older_fields_are_read_too(folders, tmp_path):
    model, variant = folders
    count = remove(variant / RECEIPT, "selected_quantized_linears")
    edit_json(variant / RECEIPT, conversion={"selected_linear_count": count}, quantization="nvfp4")
    edit_json(variant / COMPLETE, reload_verified=remove(variant / COMPLETE, "verified_all_disk_weights"))
    pixels(model, tmp_path, "--transformer", variant)
    edit_json(variant / RECEIPT, conversion={"selected_linear_count": count + 1})
    assert_refused(small_image(model, "--transformer", variant), count, count + 1)


def assert_both_refuse(folders, *words):
    model, variant = folders
    assert_refused(small_image(model, "--transformer", variant, "-o", model.parent / "a.png"), *words)
    assert_refused(["verify", variant], *words)
    assert not (model.parent / "a.png").exists()


@pytest.mark.parametrize(
    "file, changes, words",
    [
        (COMPLETE, {"variant": "base-fp8"}, ["variant", "base-fp8"]),
        (RECEIPT, {"adapter": "style"}, ["adapter"]),
        (RECEIPT, {"lora": {"rank": 4}}, ["lora"]),
        (RECEIPT, {"student": "4-step"}, ["student"]),
        (RECEIPT, {"selected_quantized_linears": 17}, [17, 18]),
        (COMPLETE, {"verified_all_disk_weights": False, "reload_verified": True}, [COMPLETE]),
        (COMPLETE, {"checkpoint_sha256": {SHARD: "0" * 64}}, [SHARD, "SHA-256"]),
        (COMPLETE, {"checkpoint_sha256": {"gone.bin": "0" * 64}}, ["gone.bin"]),
    ],
)
def test_a_receipt_that_does_not_hold(folders, file, changes, words):
    edit_json(folders[1] / file, **changes)
    assert_both_refuse(folders, *words)


def test_a_missing_field_or_file(folders):
    remove(folders[1] / RECEIPT, "student")
    assert_both_refuse(folders, "student")
    edit_json(folders[1] / RECEIPT, student=None)
    (folders[1] / COMPLETE).unlink()
    assert_both_refuse(folders, COMPLETE)


def test_a_flipped_bit_in_a_shard(folders):
    path = folders[1] / "transformer" / SHARD
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert_both_refuse(folders, SHARD, "SHA-256")


def test_the_base_must_be_the_pinned_revision(folders, tmp_path):
    model, variant = folders
    edit_json(model / MODEL_RECEIPT, revision=OTHER_REVISION)
    assert_refused(small_image(model, "--transformer", variant), REVISION, OTHER_REVISION)
    edit_json(model / MODEL_RECEIPT, revision=REVISION, complete=False)
    assert_refused(small_image(model, "--transformer", variant), MODEL_RECEIPT)

    (model / MODEL_RECEIPT).unlink()
    (tmp_path / "snapshots").mkdir()
    model = model.rename(tmp_path / "snapshots" / OTHER_REVISION)
    assert_refused(small_image(model, "--transformer", variant), REVISION)
    pixels(model.rename(model.with_name(REVISION)), tmp_path, "--transformer", variant)


@pytest.mark.parametrize("command", ["generate", "bench", "quantize", "verify"])
def test_sha256_pins_files(base, command, tmp_path):
    weights, config = (
        base.folder / "transformer" / name for name in ("diffusion_pytorch_model.safetensors", "config.json")
    )
    output = tmp_path / "output.png"
    arguments = {
        "generate": small_image(base.folder, "-o", output),
        "bench": ["bench", "-m", base.folder, "-W", 16, "-H", 16, "--runs", 1, "--device", "cpu"],
        "quantize": ["quantize", "-m", base.folder, "-o", output, "--scheme", "none"],
        "verify": ["verify", weights],
    }[command]

    def pins(first, second):
        return ["--sha256", f"{weights}={first}", "--sha256", f"{config}={second}"]

    assert_refused([*arguments, *pins(sha256(config), sha256(config))], weights.name, sha256(weights))
    assert_refused([*arguments, *pins(sha256(weights), sha256(weights))], config.name, sha256(config))
    assert_refused([*arguments, "--sha256", f"{tmp_path / 'absent'}={sha256(config)}"], "absent")
    assert list(tmp_path.iterdir()) == []
    linocut(*arguments, *pins(sha256(weights), sha256(config).upper()))
