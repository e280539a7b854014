"""A download that claims its space first leaves zeros where it stopped. A model's own zeros are no such thing."""

import shutil

import gguf
import pytest
import torch
from decoding import assert_not_decoded, decode
from programs import ROOT, assert_refused, small_image
from safetensors.torch import save_file

ROWS, COLUMNS = 96, 512
MATRIX_BYTES = ROWS * COLUMNS * 4
WORDS = "zeros", "unfinished download"


def model():
    torch.manual_seed(0)
    return {f"{index:02}.weight": torch.randn(ROWS, COLUMNS).bfloat16().float() for index in range(12)}


def save_gguf(tensors, path):
    writer = gguf.GGUFWriter(path, "lumina2")
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


SAVERS = {"safetensors": save_file, "gguf": save_gguf, "pt": torch.save}


def saved(tensors, folder, container):
    SAVERS[container](tensors, folder / f"model.{container}")
    return folder / f"model.{container}"


def blank(path, start, end=None):
    content = bytearray(path.read_bytes())
    content[start:end] = bytes(len(content[start:end]))
    path.write_bytes(content)


TAILS = {
    "inside the last matrix": 9_000,
    "between two rows": MATRIX_BYTES + 5 * COLUMNS * 4,
    "between two tensors": 7 * MATRIX_BYTES,
    "all but the header": 12 * MATRIX_BYTES,
}


@pytest.mark.parametrize("container", ["safetensors", "gguf"])
@pytest.mark.parametrize("tail", TAILS)
def test_a_tail_of_zeros_is_refused(container, tail, tmp_path):
    path = saved(model(), tmp_path, container)
    blank(path, -TAILS[tail])
    assert_not_decoded(path, *WORDS)
    assert not (tmp_path / "decoded.safetensors").exists()  # so on opening


@pytest.mark.parametrize("container", SAVERS)
def test_a_hole_between_segments_is_refused(container, tmp_path):
    path = saved(model(), tmp_path, container)
    blank(path, 2**20 + 1000, 2**20 + 2**15)
    assert_not_decoded(path, *WORDS)


def test_an_archive_with_a_tail_of_zeros_is_refused(tmp_path):
    path = saved(model(), tmp_path, "pt")
    blank(path, -9_000)
    assert_not_decoded(path, "not a whole")


OWN_ZEROS = {
    "the last matrices": lambda tensors: [tensors[f"{index:02}.weight"].zero_() for index in range(8, 12)],
    "every other matrix": lambda tensors: [tensor.zero_() for tensor in list(tensors.values())[1::2]],
    "padding rows": lambda tensors: tensors["11.weight"][50:].zero_(),
    "unused rows": lambda tensors: tensors["05.weight"][20:70].zero_(),
    "half a bias": lambda tensors: tensors.update({"12.bias": torch.cat([torch.randn(5000), torch.zeros(5000)])}),
    "a fused adapter without its middle part": lambda tensors: tensors.update(
        {"12.weight": torch.block_diag(torch.randn(64, 128), torch.zeros(64, 128), torch.randn(64, 128))}
    ),
    "an identity": lambda tensors: tensors.update({"12.weight": torch.eye(40, 4096)}),
}


@pytest.mark.parametrize("container", SAVERS)
@pytest.mark.parametrize("case", OWN_ZEROS)
def test_a_models_own_zeros_are_read(container, case, tmp_path):
    tensors = model()
    OWN_ZEROS[case](tensors)
    found = decode(saved(tensors, tmp_path, container))[1]
    assert all(torch.equal(found[name], tensor) for name, tensor in tensors.items())


@pytest.mark.parametrize("hole", [False, True], ids=["tail", "hole"])
@pytest.mark.parametrize("pattern", ["transformer/*1-of-*", "transformer/*2-of-*", "text_encoder/*", "vae/*"])
def test_nothing_is_drawn_from_an_unfinished_model(pattern, hole, tmp_path):
    folder = shutil.copytree(ROOT / "demo/model", tmp_path / "model")
    (path,) = folder.glob(f"{pattern}.safetensors")
    size = path.stat().st_size
    blank(path, *((size // 5, size // 4) if hole else (size // 2,)))
    assert_refused(small_image(folder, "-o", tmp_path / "a.png"), path.name, *WORDS)
    assert not (tmp_path / "a.png").exists()
