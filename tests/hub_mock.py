"""A loopback mock of the Hugging Face hub that serves one folder as a model repository.

    with MockHub(folder, "org/model") as hub:
        run("linocut", "-m", "org/model", ..., env=hub.environment(tmp_path / "hf"))
        assert "config.json" in hub.downloads()

As on the real hub, the list of files comes in pages, and weights redirect to a second host.
"""

import hashlib
import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE_SUFFIXES = (".safetensors", ".gguf", ".bin")
PAGE_SIZE = 4


@dataclass
class Request:
    host: str  # "hub" or "storage"
    path: str
    authorization: str | None
    file: str | None = None  # set if content was sent, from `offset` on
    offset: int = 0


class MockHub:
    def __init__(self, folder, repository="org/model"):
        self.folder = Path(folder)
        self.repository = repository
        self.revisions = ["main"]
        self.token = None  # if set, the repository is private
        self.gated = False  # with a token: anyone may list the files, but not read them
        self.status = None  # if set, the answer to every request
        self.refusal_headers = {}
        self.honours_range = True
        # Each download takes the next fault: "drop" (half way), "stall", "corrupt", "excess" or a status.
        self.faults = []
        self.requests = []
        self.closed = threading.Event()
        self.publish()

    def publish(self):
        """Makes the folder's present content the commit of every revision."""
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        self.tree = {(name := path.relative_to(self.folder).as_posix()): describe(name, path) for path in files}
        self.commit = hashlib.sha1(json.dumps(self.tree).encode()).hexdigest()

    def __enter__(self):
        self.servers = [self._serve("hub", "127.0.0.1"), self._serve("storage", "127.0.0.2")]
        self.url, self.storage_url = ("http://{}:{}".format(*server.server_address) for server in self.servers)
        return self

    def __exit__(self, *_):
        self.closed.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def _serve(self, host, address):
        server = ThreadingHTTPServer((address, 0), Handler)
        server.hub, server.host = self, host
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server

    def environment(self, home, **overrides):
        """This process's environment, with its hub settings replaced. An override of None unsets."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        merged = {**kept, "HF_ENDPOINT": self.url, "HF_HOME": home, "no_proxy": "*", **overrides}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def downloads(self):
        """The files whose content was sent, once for each time, sorted."""
        return sorted(request.file for request in self.requests if request.file)


def describe(name, path):
    data = path.read_bytes()
    git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash}
    if name.endswith(LARGE_SUFFIXES):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return entry


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def refuse(self, status, code="", message="Refused"):
        headers = {"X-Error-Code": code, "X-Error-Message": message, **self.hub.refusal_headers}
        self.reply(status, json.dumps({"error": message}).encode(), headers)

    def do_GET(self):
        hub = self.hub = self.server.hub
        self.record = Request(self.server.host, self.path, self.headers["Authorization"])
        hub.requests.append(self.record)
        path = urlsplit(self.path).path
        if hub.status:
            return self.refuse(hub.status)
        if self.server.host == "storage":
            return self.send_content(unquote(path[1:]))

        self.allowed = hub.token is None or self.record.authorization == f"Bearer {hub.token}"
        if self.record.authorization and not self.allowed:
            return self.refuse(401, message="Invalid credentials in Authorization header")
        owner, name, route, revision, *rest = map(unquote, path.removeprefix("/api/models").split("/")[1:] + [""] * 3)
        if f"{owner}/{name}" != hub.repository or not (self.allowed or hub.gated):
            return self.refuse(404 if self.record.authorization else 401, "RepoNotFound")
        if (revision or "main") not in [*hub.revisions, hub.commit]:
            return self.refuse(404, "RevisionNotFound")
        if route == "resolve":
            return self.resolve("/".join(filter(None, rest)))
        if route == "tree":
            return self.send_page()
        siblings = [{"rfilename": name} for name in hub.tree]
        self.reply(200, json.dumps({"id": hub.repository, "sha": hub.commit, "siblings": siblings}).encode())

    do_HEAD = do_GET

    def send_page(self):
        url = urlsplit(self.path)
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        folders = sorted({str(parent) for name in self.hub.tree for parent in Path(name).parents} - {"."})
        entries = [{"type": "directory", "path": name, "size": 0, "oid": "0" * 40} for name in folders]
        for entry in self.hub.tree.values():
            hidden = "lfs" in entry and not self.allowed
            entries.append({**entry, "lfs": {**entry["lfs"], "oid": "*" * 64}} if hidden else entry)
        end = start + PAGE_SIZE
        link = {"Link": f'<{self.hub.url}{url.path}?recursive=true&cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[start:end]).encode(), link if end < len(entries) else None)

    def resolve(self, name):
        if not self.allowed:
            return self.refuse(401, "GatedRepo")
        if name not in self.hub.tree:
            return self.refuse(404, "EntryNotFound")
        entry = self.hub.tree[name]
        headers = {"X-Repo-Commit": self.hub.commit}
        if "lfs" not in entry:
            return self.send_content(name, {**headers, "ETag": f'"{entry["oid"]}"'})
        headers |= {"X-Linked-Etag": f'"{entry["lfs"]["oid"]}"', "X-Linked-Size": entry["size"]}
        self.reply(302, b"Found", {**headers, "Location": f"{self.hub.storage_url}/{quote(name)}"})

    def send_content(self, name, headers=None):
        if name not in self.hub.tree:
            return self.refuse(404)
        data = (self.hub.folder / name).read_bytes()
        if self.command == "HEAD":
            return self.reply(200, data, headers)
        fault = self.hub.faults.pop(0) if self.hub.faults else None
        if isinstance(fault, int):
            return self.refuse(fault)
        offset = 0
        if self.headers["Range"] and self.hub.honours_range:
            offset = int(self.headers["Range"].removeprefix("bytes=").partition("-")[0])
            headers = {**(headers or {}), "Content-Range": f"bytes {offset}-{len(data) - 1}/{len(data)}"}
        self.record.file, self.record.offset = name, offset
        body = data[offset:]
        if fault == "corrupt":
            body = bytes([body[0] ^ 1]) + body[1:]
        if fault == "excess":
            body += b"!"
        sent = {"drop": len(body) // 2, "stall": 0}.get(fault, len(body))
        self.reply(206 if offset else 200, body[:sent], headers, len(body))
        if fault == "stall":
            self.hub.closed.wait()
        if sent < len(body):
            self.close_connection = True
