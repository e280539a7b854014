"""Writing an output loses nothing: no other file, no other run's work, and no permissions."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest
from comfy_folder import ComfyFolder
from programs import BUILD, ROOT, assert_refused, contents, draw, linocut, small_image

DEMO = ROOT / "demo/model"
COMFY = ["--format", "comfy"]


def quantize(output, *options, model="demo", scheme="fp8"):
    return ["quantize", "-m", model, "-o", output, "--scheme", scheme, "--device", "cpu", *options]


def start(arguments, **options):
    command = [BUILD / "bin/linocut", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two checkpoints that differ."""
    folder = tmp_path_factory.mktemp("made")
    for scheme in ("fp8", "fp8-weight-only"):
        linocut(*quantize(folder / scheme, scheme=scheme))
    return folder / "fp8-weight-only", folder / "fp8"


@pytest.fixture
def earlier(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "checkpoint")


def test_force_replaces_only_what_the_receipt_lists(earlier, made, tmp_path):
    shared = (earlier / "text_encoder").rename(tmp_path / "shared")
    (earlier / "text_encoder").symlink_to(shared)
    stamps = [path.stat().st_ino for path in shared.iterdir()]
    own = [put(earlier / name) for name in ("notes.txt", "loras/ink.safetensors", "transformer/README.md")]
    (earlier / "linocut.json").chmod(0o600)
    earlier.chmod(0o710)
    linocut(*quantize(".", "--force"), cwd=earlier)
    assert contents(earlier) == contents(made[1]) | {path.relative_to(earlier): b"mine" for path in own}
    assert [path.stat().st_mode & 0o777 for path in (earlier, earlier / "linocut.json")] == [0o710, 0o600]
    assert [path.stat().st_ino for path in shared.iterdir()] == stamps
    assert not list(tmp_path.rglob(".linocut*"))


def test_any_file_is_not_a_receipt(tmp_path):
    put(tmp_path / "linocut.json", '{"theme": "dark"}')
    put(tmp_path / "thesis.tex")
    before = contents(tmp_path)
    assert_refused(quantize(tmp_path, "--force"), tmp_path, "no valid receipt")
    assert contents(tmp_path) == before


def test_a_file_in_the_way_leaves_the_earlier_checkpoint(tmp_path):
    lone = ["--tokenizer", shutil.copy(DEMO / "tokenizer/tokenizer.json", tmp_path)]
    linocut(*quantize(tmp_path / "out", *lone, scheme="fp8-weight-only"))
    own = put(tmp_path / "out/tokenizer/tokenizer_config.json")
    before = contents(tmp_path)
    assert_refused(quantize(tmp_path / "out", "--force"), own, "in the way")
    assert contents(tmp_path) == before


def test_an_output_that_is_or_holds_an_input_is_refused(earlier, tmp_path):
    shutil.copytree(DEMO, earlier / "dense")
    (tmp_path / "link").symlink_to(earlier)
    linked = shutil.copytree(DEMO / "vae", tmp_path / "vae", copy_function=os.symlink)
    (linked / "config.json").unlink()
    (linked / "config.json").symlink_to(earlier / "vae/config.json")
    before = contents(earlier)
    for command in [
        quantize(earlier, model=earlier / "dense"),
        quantize(tmp_path / "link", model=earlier, scheme="none"),
        quantize(earlier, "--text-encoder", tmp_path / "link/text_encoder"),
        quantize(earlier, "--tokenizer", earlier / "tokenizer/tokenizer.json"),
        quantize(earlier, "--vae", linked),
    ]:
        assert_refused([*command, "--force"], "holds the input")
    assert contents(earlier) == before


def test_an_export_never_replaces_its_input(tmp_path):
    dense, link = tmp_path / "dense.safetensors", tmp_path / "link.safetensors"
    linocut(*quantize(dense, *COMFY, scheme="none"))
    link.symlink_to(dense)
    before = dense.read_bytes()
    for given, output in [(dense, dense), (link, dense), (dense, link)]:
        assert_refused(quantize(output, *COMFY, "--force", "--transformer", given), "is the input")
    assert dense.read_bytes() == before and link.is_symlink()


def test_nor_does_it_replace_a_file_that_was_found_in_a_comfyui(base, tmp_path):
    parts = ComfyFolder(tmp_path).add_model("z-image", base.folder)
    for found in (parts.text_encoder, parts.vae):
        assert_refused(quantize(found, *COMFY, "--force", model=parts.transformer, scheme="int8"), "is the input")


@pytest.mark.parametrize("name, options", [("new", []), ("", []), ("a.safetensors", COMFY)])
def test_of_several_runs_to_one_name_one_succeeds(name, options, tmp_path):
    runs = [start(quantize(tmp_path / name, *options, scheme="none")) for _ in range(3)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert sorted(run.returncode for run in runs) == [0, 1, 1], reports
    linocut("inspect", tmp_path / name)
    assert not list(tmp_path.rglob(".linocut*"))


@pytest.mark.parametrize("batch", [False, True])
def test_runs_in_one_folder_lose_no_picture(batch, tmp_path):
    what = ["--prompts", put(tmp_path / "list.txt"), "-o", "."] if batch else ["-p", "a"]
    command = ["generate", "-m", "demo", "--device", "cpu", "-W", 16, "-H", 16, "--steps", 1, "--count", 25, *what]
    runs = [start(command, cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "1"}) for _ in range(3)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    said = [pair for report in reports for pair in zip(report["files"], report["images"], strict=True)]
    assert len(said) == len(list(tmp_path.glob("*.png"))) == (25 if batch else 75)
    assert all(f"Seed: {image['seed']},".encode() in (tmp_path / file).read_bytes() for file, image in said)


def test_the_next_run_sweeps_what_has_no_owner(tmp_path):
    put(tmp_path / ".linocut-0000000a.partial/new")
    put(tmp_path / ".linocut-0000000b.partial")
    kept = [put(tmp_path / name) for name in (".linocut-0000000c.partial/lock", ".linocut-notes.partial")]
    with kept[0].open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        draw("demo", tmp_path / "a.png")
    assert set(tmp_path.iterdir()) == {kept[0].parent, kept[1], tmp_path / "a.png"}


def test_a_folder_that_was_set_aside_loses_only_the_checkpoint(earlier, tmp_path):
    shutil.rmtree(earlier / "vae_encoder")  # which 0.1.0 did not write
    shutil.copytree(earlier, tmp_path / ".linocut-0000000a.replaced")
    notes = put(earlier.rename(tmp_path / ".linocut-0000000b.replaced") / "notes.txt")
    linocut(*quantize(tmp_path / "out"))
    assert set(tmp_path.glob(".linocut*")) == {notes.parent} and list(notes.parent.iterdir()) == [notes]


@pytest.mark.parametrize("finished", [False, True])
def test_a_replacement_that_was_killed_halfway_ends_whole(finished, earlier, made):
    hidden = earlier / ".linocut-0000000a.partial"
    new = shutil.copytree(made[1], hidden / "new")
    aside = hidden / ("replaced" if finished else "old")
    aside.mkdir()
    for name in os.listdir(made[0]) if finished else ["linocut.json", "transformer"]:
        (earlier / name).rename(aside / name)
    if finished:
        (new / "vae").rename(earlier / "vae")
    assert_refused(quantize(earlier), "already a checkpoint")
    assert contents(earlier) == contents(made[finished]) and not hidden.exists()


def test_a_replaced_file_keeps_its_mode_and_a_links_file_its_bytes(tmp_path):
    private, link = put(tmp_path / "private.png"), tmp_path / "latest.png"
    private.chmod(0o600)
    link.symlink_to(private)
    picture = draw("demo", link, umask=0)
    assert private.read_text() == "mine" and link.lstat().st_mode == 0o100600
    assert draw("demo", private, umask=0) == picture and private.stat().st_mode == 0o100600
    os.mkfifo(tmp_path / "pipe.png")
    assert_refused(small_image("demo", "-o", tmp_path / "pipe.png"), "pipe")


def test_a_result_that_cannot_be_printed_is_a_failure_and_a_full_log_is_none(tmp_path):
    program = BUILD / "bin/linocut"
    with open("/dev/full", "w") as full:
        for arguments in (["inspect", DEMO, "--json"], ["inspect", DEMO], ["--version"]):
            result = subprocess.run([program, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
            assert result.returncode == 1 and "standard output" in result.stderr
        command = [program, *map(str, small_image("demo", "-o", tmp_path / "a.png"))]
        assert subprocess.run(command, stdout=subprocess.DEVNULL, stderr=full).returncode == 0
