"""torch.save's container: what it can hold, and what a hostile one may try."""

import pickle
import struct
import zipfile

import pytest
import torch
from decoding import assert_not_decoded, decode


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def assert_decodes_to(path, tensors):
    found = decode(path)[1]
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert torch.equal(found[name], tensor.float()), name


def rewrite(path, change=lambda name, content: content, **options):
    with zipfile.ZipFile(path) as archive:
        entries = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in entries.items():
            if content is not None:
                archive.writestr(name, content)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int8])
def test_views_of_one_storage(path, dtype):
    whole = (torch.randn(120, 90, generator=torch.manual_seed(0)) * 20).to(dtype)
    marked = whole[1]
    marked.note = "an attribute"
    tensors = {
        "whole": whole,
        "rows": whole[7:50],
        "columns": whole[3:, 5:80:2],
        "transposed": whole.t(),
        "column": whole[:, 4],
        "permuted": whole.view(4, 30, 2, 45).permute(3, 0, 2, 1),
        "expanded": whole[:50, :1].expand(50, 3),
        "scalar": whole[9, 9],
        "empty": whole[:0],
        "parameter": torch.nn.Parameter(whole, requires_grad=False),
        "marked": marked,
    }
    torch.save(tensors, path)
    assert_decodes_to(path, tensors)


def test_state_dict_of_a_module(path):
    tensors = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).state_dict()
    torch.save(tensors, path)
    description = decode(path)[0]
    assert description["dialect"] == "" and description["tensors"]["1.num_batches_tracked"]["type"] == "I64"
    del tensors["1.num_batches_tracked"]
    assert_decodes_to(path, tensors)


def test_zip64(path, monkeypatch):
    tensors = {"a": torch.randn(40, 3), "b": torch.randn(9)}
    torch.save(tensors, path)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 40)
    rewrite(path)
    assert_decodes_to(path, tensors)


def test_nothing_is_run(path):
    witness = path.parent / "ran"
    torch.save({}, path)
    program = b"\x80\x02cos\nsystem\n" + text(f"touch {witness}") + b"\x85R."
    rewrite(path, lambda name, content: program if name.endswith(".pkl") else content)
    assert_not_decoded(path, "os.system")
    assert not witness.exists()


def text(value):
    return b"X" + struct.pack("<I", len(value)) + value.encode()


def numbers(*values):
    return b"(" + b"".join(b"\x8a\x08" + struct.pack("<q", value) for value in values) + b"t"


def tensor(shape=(4,), strides=(1,), offset=0, key="0", length=4):
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text(key) + text("cpu") + numbers(length)[1:] + b"Q"
    layout = numbers(offset)[1:-1] + numbers(*shape) + numbers(*strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"\x89}tR"


def state(value):
    return b"}" + text("a") + value + b"s"


def with_metadata(value):
    return b"}(" + text("format") + text("x") + text("state_dict") + b"}" + text("metadata") + value + b"u"


HOSTILE = {
    "long text": (b"X\xff\xff\xff\xff", "truncated"),
    "long integer": (b"\x8a\xff", "64 bits"),
    "memo index": (b"Nr\xff\xff\xff\x7f", "memo"),
    "unset memo": (b"h\x05", "never stored"),
    "empty stack": (b"R", "missing"),
    "opcode": (b"ios\nsystem\n", "0x69"),
    "marks": (b"(" * 5_000_000, "steps"),
    "values": (b"}" * 5_000_000, "steps"),
    "size": (b"N" * (33 << 20), "more than"),
    "deep": (b"N" + b"\x85" * 500_000, "no state dict"),
    "deep metadata": (with_metadata(b"N" + b"\x85" * 500_000), "nested"),
    "cycle": (with_metadata(b"]q\0h\0a"), "nested"),
    "memo bomb": (with_metadata(b"N" + (b"q\0](" + b"h\0" * 50 + b"e\x86") * 6), "more than any model"),
    "text bomb": (with_metadata(b"(" + text("x" * 10**6) + b"q\0" + b"h\0" * 10**5 + b"t"), "more than any model"),
    "call bomb": (b"ctorch\nSize\nq\0(" + b"N" * 10**5 + b"tq\1" + b"h\0h\1R" * 10**5, "steps"),
    "not a tensor": (state(b"N"), "not a tensor"),
    "past the storage": (state(tensor(offset=1)), "does not fit"),
    "stride": (state(tensor(strides=[2**62])), "does not fit"),
    "negative": (state(tensor(strides=[-1])), "not a count"),
    "expansion": (state(tensor([2**40], [0])), "does not fit"),
    "overflow": (state(tensor([2**32, 2**32], [0, 0])), "does not fit"),
    "ranks": (state(tensor([2, 2])), "rank"),
    "no storage": (state(tensor(key="../7")), "no entry"),
    "storage length": (state(tensor(length=2**50)), "wrong size"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_pickles(path, case):
    program, word = HOSTILE[case]
    torch.save({"a": torch.ones(4)}, path)
    rewrite(path, lambda name, content: b"\x80\x02" + program + b"." if name.endswith(".pkl") else content)
    assert_not_decoded(path, word)


def test_other_archives(path):
    tensors = {"a": torch.ones(4)}
    for content, options, word in [
        (torch.nn.Linear(2, 2), {}, "torch.nn.modules.linear.Linear"),
        (tensors, {"pickle_protocol": pickle.HIGHEST_PROTOCOL}, "protocol 2"),
        ({"a": torch.ones(4)._neg_view()}, {}, "negated"),
    ]:
        torch.save(content, path, **options)
        assert_not_decoded(path, word)
    torch.save(tensors, path)
    rewrite(path, lambda name, content: b"big" if name.endswith("byteorder") else content)
    assert_not_decoded(path, "big-endian")
    rewrite(path, compression=zipfile.ZIP_DEFLATED)
    assert_not_decoded(path, "compressed")


def test_damaged_zip(path):
    torch.save({"a": torch.ones(4)}, path)
    good = path.read_bytes()
    record, end = good.index(b"PK\1\2"), good.index(b"PK\6\6")
    for at in (record, record + 20, record + 28, record + 42, end, end + 44, end + 52):
        path.write_bytes(good[:at] + b"\xff" * 4 + good[at + 4 :])
        assert_not_decoded(path, "not a whole")
    path.write_bytes(good[:-30])
    assert_not_decoded(path, "not a whole")
