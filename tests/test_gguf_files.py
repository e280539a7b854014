"""GGUF files from the gguf package, which is also the oracle for their values."""

import struct

import gguf
import numpy as np
import pytest
from decoding import assert_not_decoded, decode
from gguf import GGMLQuantizationType as Type

# Where each block keeps its FP16 scales. The package cannot encode these types.
K_SCALES = {Type.Q2_K: slice(80, 84), Type.Q3_K: slice(108, 110), Type.Q6_K: slice(208, 210)}
K_SCALES |= {Type.Q4_K: slice(0, 4), Type.Q5_K: slice(0, 4), Type.IQ4_NL: slice(0, 2), Type.IQ4_XS: slice(0, 2)}
BLOCK_TYPES = [Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, *K_SCALES]


def encode(kind, shape):
    random = np.random.default_rng(kind)
    if kind not in K_SCALES:
        return gguf.quantize(random.standard_normal(shape, np.float32), kind)
    columns, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(np.prod(shape) // columns, size), dtype=np.uint8)
    scales = blocks[:, K_SCALES[kind]]
    scales[:] = random.normal(0, 0.01, (len(blocks), scales.shape[1] // 2)).astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def save(path, tensors, describe=lambda writer: None):
    """Returns the values of the tensors, which are given as (type, shape)."""
    writer = gguf.GGUFWriter(path, "lumina2")
    describe(writer)
    values = {}
    for name, (kind, shape) in tensors.items():
        data = encode(kind, shape)
        writer.add_tensor(name, data, raw_dtype=kind)
        values[name] = gguf.dequantize(data, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return values


def assert_decodes_to(path, expected):
    description, found = decode(path)
    assert found.keys() == expected.keys() and description["dialect"] == "gguf"
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name].numpy(), values, err_msg=name, strict=True)
    return description["tensors"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("kind", [Type.F32, Type.F16, Type.BF16, *BLOCK_TYPES], ids=lambda kind: kind.name)
def test_values(path, kind):
    shapes = {"a.weight": (131, 768), "vector": (512,), "x" * 127: (3, 2, 256)}
    tensors = assert_decodes_to(path, save(path, {name: (kind, shape) for name, shape in shapes.items()}))
    assert tensors["a.weight"]["weight_only"] == (kind in BLOCK_TYPES)
    assert tensors["a.weight"]["type"].replace("fp", "f") == kind.name.lower()


@pytest.mark.parametrize("version", [2, 3])
def test_metadata_of_every_kind(path, version):
    def describe(writer):
        writer.add_custom_alignment(256)
        writer.add_token_list([f"token {index}" for index in range(20_000)])
        writer.add_array("nested", [[1.5], [2.5, 3.5]])
        writer.add_string("long", "x" * (2 << 20))
        for name in ["bool", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]:
            getattr(writer, f"add_{name}")(name, 1)

    expected = save(path, {"a": (Type.Q8_0, (3, 32)), "b": (Type.F32, (5,))}, describe)
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    assert_decodes_to(path, expected)


@pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0, Type.Q3_K, Type.Q6_K], ids=lambda kind: kind.name)
@pytest.mark.parametrize("shape", [(128, 30), (5, 768), (1, 3840), (40, 24, 2, 2)])
def test_original_shape(path, kind, shape):
    expected = save(path, {"a": (kind, (15, 256))}, lambda writer: writer.add_array("comfy.gguf.orig_shape.a", shape))
    assert_decodes_to(path, {"a": expected["a"].reshape(shape)})


def test_other_types_keep_their_names(path):
    others = [kind for kind in Type if kind not in (Type.F32, Type.F16, Type.BF16, *BLOCK_TYPES)]
    records = [record(kind.name, [256], kind) for kind in others]
    path.write_bytes(file(tensors=[*records, record("new", [1], 999)]))
    found = {name: tensor["type"] for name, tensor in decode(path)[0]["tensors"].items()}
    assert found == {kind.name: kind.name for kind in others} | {"new": "ggml type 999"}


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def record(name, sizes, kind=Type.F32, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def key(name, layout, *values):
    return text(name) + struct.pack("<" + layout, *values)


def file(keys=(), tensors=(), version=3):
    return b"".join([b"GGUF", struct.pack("<IQQ", version, len(tensors), len(keys)), *keys, *tensors, bytes(1024)])


HOSTILE = {
    "version": (file(version=1), "version 1"),
    "big-endian": (file(version=3 << 24), "little-endian"),
    "tensor count": (b"GGUF" + struct.pack("<IQQ", 3, 2**62, 0), "count of tensors"),
    "key count": (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**62), "count of keys"),
    "name": (file([struct.pack("<Q", 2**40)]), "name's length"),
    "text": (file([key("a", "IQ", 8, 2**64 - 1)]), "truncated"),
    "numbers": (file([key("a", "IIQ", 9, 10, 2**61)]), "truncated"),
    "texts": (file([key("a", "IIQ", 9, 8, 2**61)]), "truncated"),
    "nesting": (file([key("a", "I", 9) + struct.pack("<IQ", 9, 1) * 100_000]), "nested"),
    "value type": (file([key("a", "I", 13)]), "type"),
    "alignment": (file([key("general.alignment", "II", 4, 0)]), "alignment"),
    "rank": (file(tensors=[record("a", [1] * 100)]), "rank"),
    "overflow": (file(tensors=[record("a", [2**32, 2**32])]), "size"),
    "past the end": (file(tensors=[record("a", [2**40])]), "truncated"),
    "offset": (file(tensors=[record("a", [1], offset=2**64 - 32)]), "offset"),
    "misaligned": (file(tensors=[record("a", [1], offset=4)]), "misaligned"),
    "overlap": (file(tensors=[record("a", [16]), record("b", [1], offset=32)]), "overlaps"),
    "twice": (file(tensors=[record("a", [1]), record("a", [1], offset=32)]), "two tensors"),
    "part of a block": (file(tensors=[record("a", [16, 2], Type.Q8_0)]), "shape"),
    "original shape": (file([key("comfy.gguf.orig_shape.a", "IIQi", 9, 5, 1, 9)], [record("a", [8])]), "shape"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_files(path, case):
    content, word = HOSTILE[case]
    path.write_bytes(content)
    assert_not_decoded(path, word)
