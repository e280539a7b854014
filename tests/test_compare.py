"""Holds `linocut compare` to scikit-image, lpips and Pillow."""

import io
import itertools
import json
import pickle
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import lpips
import numpy as np
import png
import pytest
import torch
from PIL import Image
from programs import assert_refused, linocut, run
from safetensors.torch import save_file
from skimage import data, metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torchvision", "ignore:TypedStorage")

TRUNK = "alexnet-owt-7be5be79.pth"
HEADS = Path(lpips.__file__).parent / "weights/v0.1/alex.pth"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def heads():
    """The package's own file is older than the format that PyTorch's restricted loader reads."""
    return torch.load(HEADS, map_location="cpu", weights_only=False)


@pytest.fixture(scope="module")
def network():
    """LPIPS with its real channel weights, on a random trunk."""
    torch.manual_seed(0)
    network = lpips.LPIPS(net="alex", pretrained=False, pnet_rand=True, verbose=False).requires_grad_(False)
    network.load_state_dict(heads(), strict=False)
    for name, tensor in trunk_of(network).items():
        tensor.normal_(0, 0.3 if name.endswith("bias") else (2 / tensor[0].numel()) ** 0.5)
    return network


def trunk_of(network):
    return {"features." + name.split(".", 1)[1]: tensor for name, tensor in network.net.state_dict().items()}


def save_weights(network, changes=None):
    tensors = trunk_of(network) | heads() | (changes or {})
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, "lpips.safetensors")
    return ["--lpips-weights", "lpips.safetensors"]


def save_by_address(tensors, path):
    """As PyTorch 1.8 saved, at the time of the official trunk: a storage's key was its address."""
    archive = torch._C.PyTorchFileWriter(str(path))

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, torch.TypedStorage):
                return None
            storage = value.untyped()
            archive.write_record(f"data/{storage._cdata}", storage, storage.nbytes())
            return "storage", torch.FloatStorage, str(storage._cdata), "cpu", storage.nbytes() // 4

    Pickler(stream := io.BytesIO(), protocol=2).dump(tensors)
    archive.write_record("data.pkl", stream.getvalue(), stream.tell())
    archive.write_end_of_file()


def with_other_strides(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def save_folder(tensors, save=torch.save):
    Path("weights").mkdir()
    shutil.copy(HEADS, "weights")
    save(tensors, Path("weights", TRUNK))
    return ["--lpips-weights", "weights"]


def save_pair(width=64, height=48, noise=12):
    a = data.astronaut()[60 : 60 + height, 150 : 150 + width]
    b = (a + np.random.default_rng(0).normal(0, noise, a.shape)).round().clip(0, 255).astype(np.uint8)
    Image.fromarray(a).save("a.png")
    Image.fromarray(b).save("b.png")
    return a, b


def expected_lpips(network, a, b):
    return pytest.approx(network(lpips.im2tensor(a), lpips.im2tensor(b)).item(), rel=2e-5)


COMPARE = ["compare", "a.png", "b.png"]


@pytest.mark.parametrize(("width", "height", "noise"), [(11, 11, 5), (97, 12, 0.3), (200, 301, 60)])
def test_psnr_and_ssim(width, height, noise):
    a, b = save_pair(width, height, noise)
    found = linocut(*COMPARE, "--no-lpips")
    ssim = metrics.structural_similarity(a, b, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)
    assert found["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(a, b), abs=1e-10)
    assert found["ssim"] == pytest.approx(ssim, abs=1e-10)
    assert (found["width"], found["height"], found["identical"], found["lpips"]) == (width, height, False, None)


@pytest.mark.parametrize(("width", "height", "noise"), [(31, 31, 40), (130, 77, 2), (256, 300, 20)])
def test_lpips(network, width, height, noise):
    expected = expected_lpips(network, *save_pair(width, height, noise))
    assert linocut(*COMPARE, *save_weights(network))["lpips"] == expected


@pytest.mark.parametrize("save", [torch.save, save_by_address])
@pytest.mark.parametrize("wrap", [torch.clone, torch.nn.Parameter, with_other_strides])
def test_lpips_from_pth_files(network, wrap, save):
    # Out of order and among others, so that a storage's key cannot be guessed.
    tensors = {"classifier.1.bias": torch.randn(256)} | dict(reversed(trunk_of(network).items()))
    expected = expected_lpips(network, *save_pair())
    result = run("linocut", *COMPARE, *save_folder({name: wrap(t) for name, t in tensors.items()}, save), "--json")
    assert json.loads(result.stdout)["lpips"] == expected
    assert "not the official file" in result.stderr


@pytest.mark.parametrize(
    "change",
    [lambda t: t.transpose(0, 1).contiguous(), torch.Tensor.half, lambda t: t / 0],
    ids=["shape", "type", "infinite"],
)
def test_wrong_tensor_in_pth(network, change):
    save_pair()
    trunk = trunk_of(network)
    trunk["features.8.weight"] = change(trunk["features.8.weight"])
    assert_refused(COMPARE + save_folder(trunk), TRUNK, "features.8.weight")


def test_damaged_pth_files(network):
    save_pair()
    arguments = COMPARE + save_folder(trunk_of(network))
    path = Path("weights", TRUNK)
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        content[max(archive.infolist(), key=lambda entry: entry.file_size).header_offset + 1000] ^= 1
    path.write_bytes(content)
    assert_refused(arguments, TRUNK, "damaged")
    path.write_bytes(content[:-100])
    assert_refused(arguments, TRUNK, "not a whole")
    Path("weights/alex.pth").write_bytes(HEADS.read_bytes()[:-1] + b"x")
    assert_refused(arguments, "alex.pth", "SHA-256")
    assert_refused([*COMPARE, "--lpips-weights", path], "Name the folder")


@pytest.mark.parametrize("tensor", [None, torch.ones(384), torch.ones(1, 384, 1, 1, dtype=torch.int32)])
def test_wrong_tensor_in_safetensors(network, tensor):
    save_pair()
    assert_refused(COMPARE + save_weights(network, {"lin2.model.1.weight": tensor}), "lin2.model.1.weight")


def failed_gates(*options):
    result = run("linocut", *COMPARE, *options, "--json")
    found = json.loads(result.stdout)
    assert result.returncode == (0 if found["passed"] else 1) and found["passed"] == (not found["failed"])
    return found["failed"]


def test_gates(network):
    save_pair()
    weights = save_weights(network)
    found = linocut(*COMPARE, *weights)
    gates = {"psnr": ("--min-psnr", 1.001), "ssim": ("--min-ssim", 1.001), "lpips": ("--max-lpips", 0.999)}
    for name, (option, stricter) in gates.items():
        assert failed_gates(*weights, option, found[name] * stricter) == [name]
        assert failed_gates(*weights, option, found[name] / stricter) == []
        assert run("linocut", *COMPARE, option, "").returncode == 2
    assert failed_gates("--min-psnr", 99, "--min-ssim", 0) == ["psnr"]
    assert "FAILED: must be at least 99 dB" in run("linocut", *COMPARE, "--min-psnr", 99).stdout
    assert run("linocut", *COMPARE, "--no-lpips", "--max-lpips", 1).returncode == 2


def test_identical_images(network):
    save_pair(noise=0)
    found = linocut(*COMPARE, *save_weights(network), "--min-psnr", 1000, "--min-ssim", 1, "--max-lpips", 0)
    assert (found["identical"], found["psnr"], found["ssim"], found["lpips"]) == (True, None, 1, 0)


def test_missing_weights_fail_only_a_gate():
    save_pair()
    result = run("linocut", *COMPARE, "--json")
    assert result.returncode == 0 and json.loads(result.stdout)["lpips"] is None
    assert "alex.pth: is missing, and HF_HUB_OFFLINE is set" in result.stderr
    assert failed_gates("--max-lpips", 1) == ["lpips"]
    assert_refused([*COMPARE, "--lpips-weights", "absent"], "absent")


def test_cache_is_checked():
    save_pair()
    cache = Path("cache/linocut")
    cache.mkdir(parents=True)
    shutil.copy(HEADS, cache)
    assert f"{TRUNK}: is missing" in run("linocut", *COMPARE).stderr
    (cache / "alex.pth").write_bytes(HEADS.read_bytes()[:-1] + b"x")
    assert "alex.pth: is damaged" in run("linocut", *COMPARE).stderr


@pytest.mark.parametrize(("height", "failed", "notice"), [(10, ["ssim", "lpips"], "11x11"), (30, ["lpips"], "31x31")])
def test_small_images_fail_only_a_gate(network, height, failed, notice):
    save_pair(64, height)
    weights = save_weights(network)
    result = run("linocut", *COMPARE, *weights)
    assert result.returncode == 0 and notice in result.stderr
    assert failed_gates(*weights, "--min-ssim", 0, "--max-lpips", 9) == failed


def assert_reads_as(pixels):
    Image.fromarray(pixels).save("b.png")
    assert linocut(*COMPARE, "--no-lpips")["identical"]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
def test_reads_what_pillow_saves(mode):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(13, 21, 4), dtype=np.uint8)).convert(mode)
    image.save("a.png")
    assert_reads_as(np.asarray(image.convert("RGBA")))


@pytest.mark.parametrize(
    ("depth", "channels", "interlace"),
    [*itertools.product([16], [1, 2, 3, 4], [False, True]), (2, 1, True), (8, 3, True)],
)
def test_reads_stored_samples(depth, channels, interlace):
    """Pillow writes neither 16-bit colour nor interlacing."""
    samples = np.random.default_rng(0).integers(2**depth, size=(13, 21, channels))
    writer = png.Writer(
        21, 13, greyscale=channels < 3, alpha=channels % 2 == 0, bitdepth=depth, interlace=interlace, gamma=1.0
    )
    with open("a.png", "wb") as file:
        writer.write(file, samples.reshape(13, -1).tolist())
    colours = samples[..., [[0, 0, 0], [0, 0, 0, 1], [0, 1, 2], [0, 1, 2, 3]][channels - 1]]
    assert_reads_as((colours >> 8 if depth == 16 else colours * 255 // (2**depth - 1)).astype(np.uint8))


@pytest.mark.parametrize("grey", [0, 255])
def test_alpha_counts(grey, network):
    """Each colour hides its alpha on one backdrop."""
    chance = np.random.default_rng(0)
    opaque = Image.fromarray(abs(grey - chance.integers(9, size=(48, 64, 3))).astype(np.uint8)).convert("RGBA")
    clear = opaque.copy()
    clear.putalpha(Image.fromarray(chance.integers(256, size=(48, 64), dtype=np.uint8)))
    opaque.save("a.png")
    clear.save("b.png")
    weights = save_weights(network)
    report = linocut(*COMPARE, *weights)
    Image.alpha_composite(Image.new("RGBA", clear.size, (255 - grey,) * 3), clear).convert("RGB").save("b.png")
    shown = linocut(*COMPARE, *weights)
    assert not report["identical"] and report["psnr"] < 10
    for metric in ("psnr", "ssim", "lpips"):
        assert report[metric] == pytest.approx(shown[metric], rel=1e-3)


def test_bad_images():
    a, _ = save_pair()
    good = Path("b.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 2**16, 2**16) + good[24:29]
    huge = good[:12] + header + struct.pack(">I", zlib.crc32(header)) + good[33:]
    flipped = good[:500] + bytes([good[500] ^ 1]) + good[501:]
    for content, words in [(b"", "PNG"), (b"GIF89a" * 9, "PNG"), (good[:900], "PNG"), (flipped, "PNG"), (huge, "most")]:
        Path("b.png").write_bytes(content)
        assert_refused(COMPARE, "b.png", words)
    Image.fromarray(a).transpose(Image.Transpose.ROTATE_90).save("b.png")
    assert_refused(COMPARE, "64x48", "48x64")
    assert_refused(["compare", "a.png", "absent.png"], "absent.png")
