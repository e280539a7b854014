"""Lists of prompts as people save them, and prompts from standard input."""

import csv
import io
import json
import zipfile

import pytest
from PIL import Image
from programs import assert_refused, contents, draw, linocut, small_image

PROMPTS = ["a red circle, small", '"OPEN" on a sign; neon', 'a 5" square, 红色 🦊', "[red|blue] {a|b}"]
ROWS = [["ID", " Prompt ", "Notes"], *([i, prompt, "two\nlines"] for i, prompt in enumerate(PROMPTS))]
OBJECTS = [{"prompt": prompt} for prompt in PROMPTS]


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def column(*cells):
    return table([[cell] for cell in cells], delimiter="\t")


SAVED = {
    "blank rows.txt": "\ufeff\u00a0\r\n" + "\u200b \r\n\u3000\u200b\r\n".join(PROMPTS) + "\r\n\x1a",
    "pasted.jsonl": "\n".join(json.dumps({"prompt": f" {prompt} ".replace(" ", "\u00a0")}) for prompt in PROMPTS),
    "powershell.txt": "\r\n".join(PROMPTS).encode("utf-16"),
    "big-endian.txt": ("\ufeff" + "\n".join(PROMPTS)).encode("utf-16-be"),
    "T.CSV": "\ufeff" + table(),
    "semicolons.csv": table(delimiter=";"),
    "hint.csv": "sep=;\r\n" + table(delimiter=";", quoting=csv.QUOTE_ALL),
    "titled.csv": "Spring posters,,\r\n,,\r\n" + table() + ",\u00a0,\r\n9,,to do\r\n",
    "joined.csv": table(ROWS[:3]) + "\ufeff" + table([ROWS[0], *ROWS[3:]]),
    "one column.csv": table([["prompt"], *zip(PROMPTS)], delimiter=";"),
    "bare quotes.tsv": table([["prompt"], *zip(PROMPTS[:2])], delimiter="\t") + "\n".join(PROMPTS[2:]),
    "tabs.txt": table(delimiter="\t"),
    "unicode text.txt": table(delimiter="\t").encode("utf-16"),
    "one column.txt": column("Prompts", *PROMPTS),
    "no header.txt": column(*PROMPTS),
    "objects.JSONL": "\r\n".join(map(json.dumps, OBJECTS)),
    "objects.json": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "strings.txt": json.dumps(PROMPTS),
}


def as_bytes(saved):
    return saved if isinstance(saved, bytes) else saved.encode()


def batch(path, folder):
    quick = ["--device", "cpu", "-W", 16, "-H", 16, "--steps", 1, "--seed", 1]
    return ["generate", "-m", "demo", *quick, "--prompts", path, "-o", folder]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    (folder / "plain.txt").write_text("\n".join(PROMPTS))
    files = linocut(*batch(folder / "plain.txt", folder))["files"]
    assert [Image.open(file).text["parameters"].split("\n")[0] for file in files] == PROMPTS
    return folder


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved_it_names_the_same_pictures(name, drawn, tmp_path):
    (tmp_path / name).write_bytes(as_bytes(SAVED[name]))
    for path in (tmp_path / name, "-", "/dev/stdin"):
        report = linocut(*batch(path, drawn), input=as_bytes(SAVED[name]), text=False)
        assert (report["files"], report["skipped"]) == ([], len(PROMPTS))


def workbook():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    return data.getvalue()


REFUSED = {
    "ansi.csv": ("prompt\ncafé".encode("cp1252"), "line 2", "Windows-1252"),
    "no mark.txt": ("a\nb".encode("utf-16-le"), "UTF-16 with no byte order mark"),
    "cut.txt": ("a\nb".encode("utf-16")[:-1], "UTF-16 breaks off"),
    "book.xlsx": (workbook(), ".xlsx", "CSV"),
    "no header.csv": ("a cat,1\na dog,2", "no column named prompt"),
    "other header.txt": ("text\tseed\na cat\t1", "no column named prompt"),
    "twice.csv": ("prompt,Prompt\na,b", "two columns"),
    "bare comma.csv": ("id,prompt\n1,a cat\n2,a dog, brown", "line 3", "3 cells"),
    "other separator.csv": ("id,prompt\n1;a cat", "line 2", "1 cells"),
    "stray quote.csv": ('id,prompt\n1,"OPEN" sign\n2,"a cat"', "line 2", "quote"),
    "open quote.csv": ('id,prompt\n1,a\n2,"a cat\n3,a dog\n', "line 3", "quote"),
    "only a header.csv": ("id,prompt\n", "no prompts"),
    "numbers.json": ('["a", 2]', "item 2"),
    "cut.json": ('["a", "b', "not valid JSON"),
    "deep.json": ('[{"prompt": ' + "[" * 100_000 + "]" * 100_000 + "}]", "item 1", "must be text"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_for_sure_names_the_cause(name, tmp_path):
    saved, *words = REFUSED[name]
    (tmp_path / name).write_bytes(as_bytes(saved))
    assert_refused(batch(tmp_path / name, tmp_path / "out"), name, *words)


def test_calibration_reads_the_same_lists(tmp_path):
    def calibrated(name, text):
        quick = ["--scheme", "fp8-calibrated", "--calibration-size", 16, "--steps", 1, "--device", "cpu"]
        linocut("quantize", "-m", "demo", "-o", tmp_path / name, *quick, "--calibration-prompts", "-", input=text)
        return contents(tmp_path / name)

    objects = "\n".join(json.dumps({"id": 1, "prompt": prompt}) for prompt in PROMPTS)
    plain = calibrated("plain", "\n".join(PROMPTS))
    assert calibrated("table", table()) == calibrated("objects", objects) == plain != calibrated("other", "a\nb")


def test_a_dash_reads_the_prompt_from_standard_input(tmp_path):
    expected = draw("demo", tmp_path / "a.png", "-p", "a red\nfox")
    assert draw("demo", tmp_path / "a.png", "-p", "-", input="\ufeffa red\r\nfox\r\n") == expected
    assert_refused(small_image("demo", "-p", "-"), "standard input", "empty", input="\n")
    assert_refused(batch("/dev/zero", tmp_path), "256 MiB")
