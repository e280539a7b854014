"""Holds the tokenizer to transformers. LINOCUT_QWEN_TOKENIZER names a folder with Qwen's real vocabulary."""

import json
import os
import random
import shutil
import unicodedata
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from programs import run
from tokenizers import pre_tokenizers
from transformers import AutoTokenizer, Qwen2Tokenizer

ADDED = ["<|im_start|>", "<|im_end|>", "<think>", "<think>>"]
SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u205f\u3000\ufeff"
TEXTS = [
    "",
    "<|im_start|>user\na red fox<|im_end|>\n<|im_start|>assistant\n",
    "<|im_<|im_end|><|im_end|>x <think>> <think>\u0338 <|endoftext|> <|im_start",
    "It's THEY'RE we'Ve I'M she'll he'D don't it'\u017f ''s",
    "一只红色的狐狸，在雪地里。「こんにちは」ｶﾀｶﾅ 안녕하세요 \uf900",
    "🦊👩🏽‍🚀 🇯🇵❤️ 1️⃣ \U0001fae8",
    "cafe\u0301 café \u212b q\u0307\u0323 \u0301a \u0958 \u0344 \u1112\u1161\u11ab \uac00\u11a7",
    "مَرْحَبًا नमस्ते สวัสดี Привет Ελλάδα",
    "1234567890 3.14 1,000 ½ ² Ⅷ ٣٤ ①",
    "a\0b\x7f\xad \U0010ffff",
    "aaaaaaa      ababab\r\n\r\n  x!!!\n\n  ",
    *(f"a{space}b {space}{space}! {space}1{space}\n{space} a  {space}" for space in SPACES),
]
# The libraries on the two sides know different versions of Unicode, and agree on these characters.
CHARACTERS = [chr(c) for c in range(0x30000) if unicodedata.ucd_3_2_0.category(chr(c)) not in ("Cn", "Cs", "Co")]


def random_texts(seed, count):
    rng = random.Random(seed)
    marks = [c for c in CHARACTERS if unicodedata.combining(c)]
    jamo = [chr(c) for c in range(0x1100, 0x1200)]
    pools = [CHARACTERS, marks, jamo, SPACES, ADDED, "ab '", " ".join(TEXTS).split(" "), "".join(TEXTS)]
    return [
        "".join("".join(rng.choices(pool, k=rng.randint(1, 4))) for pool in rng.choices(pools, k=rng.randint(1, 10)))
        for _ in range(count)
    ]


def tokenize(path, texts, **options):
    data = b"".join((text if isinstance(text, bytes) else text.encode()) + b"\xff" for text in texts)
    return run("linocut_test_tokenize", path, input=data, text=False, **options)


def assert_same(path, oracle, texts, **options):
    result = tokenize(path, texts, **options)
    assert result.returncode == 0, result.stderr
    size, *lines = result.stdout.splitlines()
    assert int(size) == len(oracle)
    for text, line, expected in zip(texts, lines, oracle(texts)["input_ids"], strict=True):
        assert list(map(int, line.split())) == expected, ascii(text[:200])


def assert_refused(path, *words, text="a"):
    result = tokenize(path, [text])
    assert result.returncode == 1, result.stderr
    for word in words:
        assert word.encode() in result.stderr


def edit(path, setting, value):
    root = json.loads(path.read_bytes())
    *parents, last = [int(key) if key.isdigit() else key for key in setting.split(".")]
    reduce(getitem, parents, root)[last] = value
    path.write_text(json.dumps(root))


def save_forms(tokenizer, root):
    """Saves today's form, and derives the two that older versions of transformers wrote."""
    for form in ("pairs", "strings", "split"):
        tokenizer.save_pretrained(root / form)
    merges = json.loads((root / "pairs/tokenizer.json").read_bytes())["model"]["merges"]
    edit(root / "strings/tokenizer.json", "model.merges", [" ".join(pair) for pair in merges])
    (root / "split/tokenizer.json").unlink()
    tokenizer.backend_tokenizer.model.save(str(root / "split"))
    added = {index: token.__getstate__() for index, token in tokenizer.added_tokens_decoder.items()}
    edit(root / "split/tokenizer_config.json", "added_tokens_decoder", added)
    return root


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    # Merges across word boundaries make a wrong split show in the ids, so training does not split.
    untrained = Qwen2Tokenizer()
    untrained.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer = untrained.train_new_from_iterator(TEXTS * 20 + random_texts(0, 500), 2000, show_progress=False)
    tokenizer.add_special_tokens({"extra_special_tokens": ADDED})
    folder = tmp_path_factory.mktemp("trained")
    tokenizer.save_pretrained(folder)
    return save_forms(AutoTokenizer.from_pretrained(folder), folder)


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.mark.parametrize("form", ["pairs", "strings", "split"])
def test_trained_vocabulary(trained, form):
    assert_same(trained / form, AutoTokenizer.from_pretrained(trained / form), TEXTS + random_texts(1, 2000))


@pytest.mark.skipif("LINOCUT_QWEN_TOKENIZER" not in os.environ, reason="LINOCUT_QWEN_TOKENIZER is not set")
def test_real_vocabulary(tmp_path):
    folder = Path(os.environ["LINOCUT_QWEN_TOKENIZER"])
    oracle = AutoTokenizer.from_pretrained(folder)
    save_forms(oracle, tmp_path)
    for path in (folder, tmp_path / "pairs/tokenizer.json", tmp_path / "strings", tmp_path / "split"):
        assert_same(path, oracle, TEXTS + random_texts(2, 2000))


def test_every_character_normalizes_alike(trained):
    text = " ".join(CHARACTERS)
    oracle = AutoTokenizer.from_pretrained(trained / "pairs")
    assert_same(trained / "pairs", oracle, [text, unicodedata.normalize("NFD", text)])


@pytest.mark.parametrize(
    ("setting", "value"),
    [("pre_tokenizer.pretokenizers.0.pattern.Regex", r"\p{N}{1,3}|[\s!]+|\\s|^\S"), ("normalizer", None)],
)
def test_the_file_sets_pattern_and_normalizer(copy, setting, value):
    edit(copy / "pairs/tokenizer.json", setting, value)
    # Qwen's class would put its own in their place.
    edit(copy / "pairs/tokenizer_config.json", "tokenizer_class", "PreTrainedTokenizerFast")
    assert_same(copy / "pairs", AutoTokenizer.from_pretrained(copy / "pairs"), TEXTS + random_texts(3, 500))


def test_tokens_that_no_merge_makes(copy):
    """Qwen3.5 has 201 of them."""
    lines = (copy / "split/merges.txt").read_bytes().splitlines(keepends=True)
    (copy / "split/merges.txt").write_bytes(b"".join(lines[:100] + lines[300:]))
    assert_same(copy / "split", AutoTokenizer.from_pretrained(copy / "split"), TEXTS)


@pytest.mark.parametrize("form", ["pairs", "split"])
def test_bom_and_crlf(trained, copy, form):
    for path in (copy / form).iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_same(copy / form, AutoTokenizer.from_pretrained(trained / form), TEXTS)


@pytest.mark.parametrize(
    "unit", ["a red fox, ", "a", " ", " \n", "狐", "\u0301\u0323", "<|im_", "<|im_end|>"], ids=ascii
)
def test_a_megabyte_takes_no_quadratic_time(trained, unit):
    text = unit * (2**20 // len(unit.encode())) + "x"
    assert_same(trained / "pairs", AutoTokenizer.from_pretrained(trained / "pairs"), [text], timeout=5)


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("model", {"type": "Unigram", "vocab": [["a", 0.0]]}, "Unigram"),
        ("model.dropout", 0.1, "model.dropout"),
        ("model.ignore_merges", True, "model.ignore_merges"),
        ("model.byte_fallback", True, "model.byte_fallback"),
        ("model.end_of_word_suffix", "</w>", "model.end_of_word_suffix"),
        ("model.continuing_subword_prefix", "##", "model.continuing_subword_prefix"),
        ("model.vocab.a", -1, "'a' has no valid id"),
        ("model.merges", None, "model.merges"),
        ("model.merges.1", ["a"], "merge 2"),
        ("model.merges.1", ["a", "unheard"], "unheard"),
        ("normalizer.type", "NFKC", "NFKC"),
        ("pre_tokenizer", None, "pre_tokenizer"),
        ("pre_tokenizer.pretokenizers.0.behavior", "Removed", "behavior"),
        ("pre_tokenizer.pretokenizers.0.invert", True, "invert"),
        ("pre_tokenizer.pretokenizers.0.pattern.Regex", "(", "parenthesis"),
        ("pre_tokenizer.pretokenizers.0.pattern.Regex", r"\h+", r"\h"),
        ("pre_tokenizer.pretokenizers.0.pattern.Regex", "[a-z&&b]", "&&"),
        ("pre_tokenizer.pretokenizers.0.pattern.Regex", "b*", "empty"),
        ("pre_tokenizer.pretokenizers.1.add_prefix_space", True, "add_prefix_space"),
        ("pre_tokenizer.pretokenizers.1.use_regex", True, "use_regex"),
        ("post_processor.single.0", {"SpecialToken": {"id": "<s>"}}, "post_processor"),
        ("added_tokens.0.content", "", "content"),
        ("added_tokens.0.id", 99999, "99999"),
        *((f"added_tokens.0.{flag}", True, flag) for flag in ("lstrip", "rstrip", "single_word", "normalized")),
    ],
)
def test_tokenizer_json_is_refused_by_name(copy, setting, value, named):
    edit(copy / "pairs/tokenizer.json", setting, value)
    assert_refused(copy / "pairs", "tokenizer.json: ", named)


@pytest.mark.parametrize(
    ("form", "setting", "value"),
    [
        ("pairs", "add_prefix_space", True),
        ("split", "add_bos_token", True),
        ("split", "add_eos_token", True),
        ("split", "split_special_tokens", True),
        ("split", "tokenizer_class", "GPT2Tokenizer"),
        ("split", "eos_token", "<unheard>"),
        ("split", "extra_special_tokens", ["<unheard>"]),
        ("split", "added_tokens_decoder", [1]),
    ],
)
def test_tokenizer_config_is_refused_by_name(copy, form, setting, value):
    edit(copy / form / "tokenizer_config.json", setting, value)
    assert_refused(copy / form, "tokenizer_config.json: ", setting)


@pytest.mark.parametrize(
    "name", ["pairs/tokenizer.json", "split/vocab.json", "split/merges.txt", "split/tokenizer_config.json"]
)
def test_broken_files_are_named(copy, name):
    path = copy / name
    whole = path.read_bytes()
    half = whole[: whole.rfind(b"\n", 0, len(whole) // 2) + 1 or len(whole) // 2]
    for damaged in (
        b"",
        b"[]",
        b"{}",
        b"[" * 100000,
        b"<html>Not Found</html>",
        half,
        half + b"\xff" + whole[len(half) :],
    ):
        path.write_bytes(damaged)
        assert_refused(path.parent, f"{path}: ")
    path.unlink()
    assert_refused(path.parent, path.name)


@pytest.mark.parametrize("bad", [b"\x80", b"\xc0\xaf", b"\xe4\xb8", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_invalid_utf8_is_refused(trained, bad):
    assert_refused(trained / "pairs", "UTF-8 at byte 4", text=b"fox " + bad)
