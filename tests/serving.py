"""Runs `linocut serve` on a free port of loopback, and talks to it."""

import base64
import http.client
import json
import os
import re
import socket
import subprocess
import time

from programs import BUILD
from prometheus_client.parser import text_string_to_metric_families

IMAGES = "/v1/images/generations"
QUICK = {"prompt": "a red fox", "size": "32x48", "steps": 2, "seed": 5}  # as programs.small_image
SLOW = {"prompt": "a red circle", "size": "512x512", "steps": 100, "n": 4}  # for minutes on a CPU


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def begin(self, body=None, path=IMAGES, method=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def ask(self, *arguments, **options):
        """The status and the body."""
        return answer_on(self.begin(*arguments, **options))

    def png(self, body, **headers):
        status, answer = self.ask(body, **headers)
        assert status == 200, answer
        return base64.b64decode(answer["data"][0]["b64_json"], validate=True)

    def metrics(self):
        families = text_string_to_metric_families(self.ask(path="/metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples]
        return {" ".join([s.name.removeprefix("linocut_"), *s.labels.values()]): s.value for s in samples}

    def wait_for(self, **expected):
        deadline = time.monotonic() + 30
        while not expected.items() <= (found := self.metrics()).items():
            assert time.monotonic() < deadline, found
            time.sleep(0.01)
        return found


def answer_on(connection):
    response = connection.getresponse()
    body = response.read()
    connection.close()
    return response.status, json.loads(body) if response.getheader("Content-Type") == "application/json" else body


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server(Client):
    def __init__(self, *options, model="demo", device="cpu", **variables):
        command = [BUILD / "bin/linocut", "serve", "-m", model, "--device", device, "--port", 0, *options]
        self.process = subprocess.Popen(
            list(map(str, command)), stderr=subprocess.PIPE, text=True, env=os.environ | variables
        )
        said = ""
        while not (ready := re.search(r"Serving .* at http://127.0.0.1:(\d+)\n", said)):
            line = self.process.stderr.readline()
            assert line, said
            said += line
        super().__init__(int(ready[1]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
