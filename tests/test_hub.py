"""Downloads from a mock hub, with huggingface_hub as the oracle for the cache's layout."""

import fcntl
import json
import random
import resource
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import huggingface_hub as oracle
import pytest
from hub_mock import MockHub
from huggingface_hub import constants
from programs import BUILD, run

SIZE = 3_000_000
WEIGHTS = "unet/model.safetensors"
FILES = {
    "config.json": b'{"layers": 2}',
    "empty.txt": b"",
    "odd name/50% #1?é.txt": b"odd",
    "unet/config.json": b'{"layers": 2}',
    WEIGHTS: random.Random(0).randbytes(SIZE),
    "unused.bin": b"unused",
}
FETCH = f"fetch={WEIGHTS}"
TOKEN = "hf_secret"


@pytest.fixture
def hub(tmp_path):
    for name, data in FILES.items():
        path = tmp_path / "served" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    with MockHub(tmp_path / "served") as mock:
        yield mock


class Client:
    def __init__(self, hub, home):
        self.hub, self.home, self.cache = hub, home, home / "hub"
        self.root = self.cache / "models--org--model"
        self.blob = self.root / "blobs" / hub.tree[WEIGHTS]["lfs"]["oid"]
        self.partial = self.blob.with_suffix(".incomplete")

    def run(self, *steps, id="org/model", code=0, options=None, **variables):
        environment = self.hub.environment(self.home, **variables)
        result = run("linocut_test_hub", id, *steps, env=environment, timeout=20, **(options or {}))
        assert result.returncode == code, result.stderr
        assert TOKEN not in result.stdout + result.stderr
        self.output = [json.loads(line) for line in result.stdout.splitlines()]
        return result.stderr

    def error(self, *steps, **options):
        return self.run(*steps, code=1, **options)

    def start(self, *steps):
        command = [BUILD / "bin/linocut_test_hub", "org/model", *steps]
        return subprocess.Popen(command, env=self.hub.environment(self.home), stdout=subprocess.PIPE, text=True)

    def events(self, kind):
        return [fields for name, *fields in self.output if name == kind]

    def keep_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def oracle_fetch(self, *names):
        # In its own process, because the package reads HF_ENDPOINT once, on import.
        script = f"import huggingface_hub as hub\nfor name in {names!a}: hub.hf_hub_download('org/model', name)"
        environment = self.hub.environment(self.home, HF_HUB_DISABLE_TELEMETRY=1)
        subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)

    def assert_cached(self, name=WEIGHTS, revision="main"):
        offline = {"cache_dir": self.cache, "local_files_only": True, "token": False}
        path = oracle.hf_hub_download("org/model", name, revision=revision, **offline)
        with open(path, "rb") as file:
            assert file.read() == FILES[name]
        assert not list(self.cache.rglob("*.incomplete"))


@pytest.fixture
def client(hub, tmp_path, monkeypatch):
    # In this process the oracle only reads the cache.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    return Client(hub, tmp_path / "home")


def offsets(hub):
    return [request.offset for request in hub.requests if request.file]


def layout(cache):
    """The links and contents under blobs/, refs/ and snapshots/."""
    paths = [path for part in ("blobs", "refs", "snapshots") for path in cache.glob(f"*/{part}/**/*")]
    return {
        path.relative_to(cache): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if not path.is_dir()
    }


def test_ids(client):
    for text, fields in {
        "org/model": ["org/model", "", "main"],
        "Org-1/a_b.c/unet/": ["Org-1/a_b.c", "unet", "main"],
        "org/model/a/b.gguf@refs/pr/1": ["org/model", "a/b.gguf", "refs/pr/1"],
    }.items():
        client.run(id=text)
        assert client.events("id") == [fields]
    for text in ["", "a", "a/", "/a/b", "./a", "../a", "~/a", "a b/c", "a--b/c", "a/b//c", "a/b/..", "a/b@", "a/b@.."]:
        client.run(id=text, code=2)


def test_fetches_only_what_is_asked_for_and_only_once(hub, client):
    steps = ["has=unused.bin", "has=unet", "has=absent", "fetch=config.json,unet/config.json", FETCH]
    client.run(*steps)
    assert client.events("snapshot") == [[hub.commit, str(client.root / "snapshots" / hub.commit)]]
    assert client.events("has") == [[True], [False], [False]]
    assert client.events("download")[:3] == [[0, 13], [13, 13], [0, SIZE]]
    progress = client.events("download")[2:]
    assert len(progress) > 3 and progress == sorted(progress) and progress[-1] == [SIZE, SIZE]
    client.run(*steps)
    assert not client.events("download")
    assert hub.downloads() == ["config.json", WEIGHTS]


def test_cache_is_the_one_that_the_oracle_writes(hub, client, tmp_path):
    client.run("fetch=" + ",".join(FILES))
    other = Client(hub, tmp_path / "other")
    for name in FILES:
        client.assert_cached(name)
    other.oracle_fetch(*FILES)
    assert layout(client.cache) == layout(other.cache)
    scan = oracle.scan_cache_dir(client.cache)
    assert not scan.warnings and [set(repository.refs) for repository in scan.repos] == [{"main"}]


@pytest.mark.parametrize("offline", ["0", "true"])
def test_reuses_what_the_oracle_downloaded(hub, client, offline):
    client.oracle_fetch(WEIGHTS, "config.json")
    hub.requests.clear()
    client.run(FETCH, "fetch=config.json", HF_HUB_OFFLINE=offline)
    assert not hub.downloads()
    assert bool(hub.requests) == (offline == "0")


def test_a_new_commit_shares_unchanged_blobs(hub, client):
    client.run(FETCH, "fetch=config.json")
    (hub.folder / "config.json").write_text("{}")
    hub.publish()
    client.run(FETCH, "fetch=config.json")
    assert hub.downloads() == ["config.json", "config.json", WEIGHTS]
    assert (client.root / "refs/main").read_text() == hub.commit
    client.assert_cached()


def test_revisions(hub, client):
    hub.revisions.append("refs/pr/1")
    for revision in ["refs/pr/1", hub.commit]:
        client.run(FETCH, id=f"org/model@{revision}")
        client.run(FETCH, id=f"org/model@{revision}", HF_HUB_OFFLINE=1)
        client.assert_cached(revision=revision)
    assert [path.name for path in (client.root / "refs").iterdir()] == ["refs"]


def test_cache_location(client, tmp_path):
    variables = {"HOME": tmp_path, "HF_HOME": None, "XDG_CACHE_HOME": None}
    for override, cache in [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": tmp_path / "xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "~/hf"}, "hf/hub"),
        ({"HF_HUB_CACHE": tmp_path / "cache"}, "cache"),
    ]:
        variables |= override
        client.run("fetch=config.json", **variables)
        assert oracle.try_to_load_from_cache("org/model", "config.json", cache_dir=tmp_path / cache)


def test_token_does_not_follow_a_redirect_to_another_host(hub, client):
    hub.token, hub.faults = TOKEN, ["drop"]
    client.run(FETCH, "fetch=config.json", HF_TOKEN=TOKEN)
    seen = {(request.host, request.authorization) for request in hub.requests}
    assert seen == {("hub", f"Bearer {TOKEN}"), ("storage", None)}


def test_token_does_not_follow_a_page_link_to_another_host(hub, client):
    endpoint, hub.url = hub.url, hub.storage_url
    client.run("has=unused.bin", HF_TOKEN=TOKEN, HF_ENDPOINT=endpoint + "/")
    assert client.events("has") == [[True]]
    assert {request.host for request in hub.requests} == {"hub"}


def test_token_file_yields_to_the_variable(hub, client):
    hub.token = TOKEN
    assert "if it is private, set HF_TOKEN" in client.error(FETCH)
    client.home.mkdir()
    (client.home / "token").write_text(TOKEN + "\n")
    client.run(FETCH)
    assert "rejected the token in HF_TOKEN" in client.error(FETCH, HF_TOKEN=TOKEN + "_old")


def test_refusals(hub, client):
    assert "org/other: not found" in client.error(FETCH, id="org/other")
    assert "org/other: not found" in client.error(FETCH, id="org/other", HF_TOKEN=TOKEN)
    assert 'has no revision "v9"' in client.error(FETCH, id="org/model@v9")
    assert 'has no file "../x"' in client.error("fetch=config.json,../x")
    assert "HF_ENDPOINT" in client.error(FETCH, HF_ENDPOINT=hub.url.removeprefix("http://"))
    hub.token, hub.gated = TOKEN, True
    for step in [FETCH, "fetch=config.json"]:
        assert f"org/model: is gated. Accept its terms at {hub.url}/org/model" in client.error(step)
    assert not layout(client.cache)


@pytest.mark.parametrize("honours_range", [True, False])
def test_cancelled_download_resumes(hub, client, honours_range):
    hub.honours_range = honours_range
    client.run("cancel=1000000", FETCH, code=130)
    kept = client.partial.stat().st_size
    assert 1_000_000 <= kept < SIZE and not client.blob.exists()
    client.run(FETCH)
    assert client.events("download")[0] == [kept, SIZE]
    assert offsets(hub) == [0, kept if honours_range else 0]
    client.assert_cached()


def test_killed_download_resumes(hub, client):
    hub.faults = ["drop", "stall"]
    with client.start(FETCH) as process:
        while len(offsets(hub)) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not client.blob.exists()
    client.run(FETCH)
    assert offsets(hub) == [0, SIZE // 2, SIZE // 2]
    client.assert_cached()


def test_drops_stalls_and_server_errors_are_retried(hub, client):
    hub.faults = ["stall", 503, *["drop"] * 5]
    client.run(FETCH, HF_HUB_DOWNLOAD_TIMEOUT=1)
    assert offsets(hub) == [0, *(SIZE - SIZE // 2**drops for drops in range(6))]
    client.assert_cached()


def test_retries_end(hub, client):
    hub.faults = ["drop", *[503] * 7]
    assert f"{WEIGHTS}: {hub.url} cannot be reached (HTTP status 503)" in client.error(FETCH)
    assert hub.faults == [503] and client.partial.stat().st_size == SIZE // 2


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(("fault", "message"), [("corrupt", "checksum"), ("excess", "more than")])
def test_wrong_content_stays_out_of_the_cache(hub, client, name, fault, message):
    hub.faults = [fault] * 2
    error = client.error(f"fetch={name}")
    assert name in error and message in error
    assert all(path.suffix == ".incomplete" for path in layout(client.cache))


@pytest.mark.parametrize(("kept", "expected"), [("wrong", [5, 0]), ("long", [0]), ("whole", [])])
def test_leftover_is_verified(hub, client, kept, expected):
    client.keep_partial({"wrong": b"wrong", "long": FILES[WEIGHTS] + b"!", "whole": FILES[WEIGHTS]}[kept])
    client.run(FETCH)
    assert offsets(hub) == expected
    client.assert_cached()


def test_truncated_or_deleted_blob_is_replaced(client):
    client.run(FETCH)
    for damage in [lambda: client.blob.write_bytes(b"short"), client.blob.unlink]:
        damage()
        client.run(FETCH)
        client.assert_cached()


def test_processes_wait_for_the_lock_and_download_once(hub, client):
    lock = client.cache / ".locks" / client.root.name / f"{client.blob.name}.lock"
    client.oracle_fetch(WEIGHTS)
    client.blob.unlink()
    hub.requests.clear()
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        processes = [client.start(FETCH) for _ in range(3)]
        for process in processes:
            assert any("waiting" in line for line in process.stdout)
        assert not hub.downloads()
    for process in processes:
        process.communicate(timeout=20)
        assert process.returncode == 0
    assert hub.downloads() == [WEIGHTS]
    client.assert_cached()


def test_full_disk(hub, client):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    # Python ignores SIGXFSZ. A child that inherits this sees the write fail instead.
    assert "Free some disk space" in client.error(FETCH, options={"preexec_fn": limit, "restore_signals": False})
    assert not client.blob.exists()
    client.run(FETCH)
    assert offsets(hub) == [0, 1_000_000]
    client.assert_cached()


def test_lack_of_space_is_reported_before_the_download(hub, client, tmp_path):
    size = 2**42
    if shutil.disk_usage(tmp_path).free >= size:
        pytest.skip("the disk has room for the largest file")
    hub.tree[WEIGHTS]["lfs"]["size"] = size
    assert "needs 4398.05 GB" in client.error(FETCH)
    assert not hub.downloads()


@pytest.mark.parametrize(
    "change",
    [{"path": "../../x"}, {"path": "/x"}, {"path": "a\0b"}, {"oid": "../" * 13 + "x"}, {"size": -1}, {"oid": None}],
    ids=str,
)
def test_bad_listing_is_rejected(hub, client, change):
    hub.tree["config.json"] |= change
    assert "org/model: the hub sent" in client.error("fetch=config.json")
    assert not client.home.exists()


def test_bad_commit_is_rejected(hub, client):
    hub.commit = "../" * 13 + "x"
    assert "invalid commit" in client.error(FETCH)


def test_offline(hub, client):
    error = client.error(FETCH, HF_HUB_OFFLINE=1)
    assert "org/model@main: is not in the cache" in error and "HF_HUB_OFFLINE" in error
    assert not hub.requests
    client.run("fetch=config.json")
    error = client.error("has=config.json", f"has={WEIGHTS}", "has=../../refs/main", FETCH, HF_HUB_OFFLINE=1)
    assert client.events("has") == [[True], [False], [False]] and not client.events("notice")
    assert f'"{WEIGHTS}" is not in the cache' in error


@pytest.mark.parametrize("outage", ["closed", 503])
def test_unreachable_hub_yields_to_the_cache(hub, client, outage):
    client.run(FETCH)
    if outage == "closed":
        hub.__exit__()
    hub.status = outage
    client.run(FETCH, "has=config.json")
    [[notice]] = client.events("notice")
    assert "cannot be reached" in notice and hub.commit[:7] in notice
    assert client.events("has") == [[False]]
    assert "is not in the cache" in client.error("fetch=config.json")


def test_unreachable_hub_without_a_cache(hub, client):
    hub.status = 429
    assert "cannot be reached (HTTP status 429)" in client.error(FETCH)
    assert len(hub.requests) == 6


@pytest.mark.parametrize(
    "status, headers",
    [
        (503, {}),
        (503, {"Retry-After": "0"}),
        (429, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}),
        (429, {"RateLimit": '"api";r=0;t=3', "Retry-After": "1"}),
        (429, {"RateLimit": '"api";r=5;t=3', "Retry-After": "1"}),
    ],
    ids=str,
)
def test_it_waits_as_long_as_the_oracle(hub, client, status, headers, monkeypatch):
    hub.status, hub.refusal_headers = status, headers
    client.error(FETCH)
    waits = []
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=waits.append))
    with pytest.raises(oracle.errors.HfHubHTTPError):
        oracle.utils.http_backoff("GET", hub.url)
    assert client.events("slept") == [[pytest.approx(sum(waits))]]
    assert all(f"again in {wait:g} s" in notice for wait, [notice] in zip(waits, client.events("notice"), strict=True))


def test_a_long_wait_can_be_cancelled(hub, client):
    hub.faults, hub.refusal_headers = [429], {"Retry-After": "3600"}
    client.run(FETCH, code=130, CANCEL_AFTER=5)
    assert client.events("slept") == [[pytest.approx(5, abs=0.2)]]
