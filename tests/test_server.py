"""`linocut serve`, through OpenAI's own client and plain HTTP."""

import base64
import io
import json
import random
import shutil
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.request import urlopen

import openai
import psutil
import pytest
from PIL import Image
from programs import ROOT, assert_refused, draw, least_limit, small_image
from safetensors.torch import load_file, save_file
from serving import QUICK, SLOW, Server, answer_on
from test_lora import Adapter, large_layers


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


def client_of(server, key="none"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=key, max_retries=0)


def test_openais_client_gets_what_generate_draws(device, tmp_path):
    with Server("--quantize", "int8", device=device) as server:
        client = client_of(server)
        (model,) = client.models.list()
        assert model.id == client.models.retrieve("demo").id == "demo"
        asked = {"model": "demo", "prompt": "a red fox", "size": "32x48", "quality": "high", "user": "someone"}
        extra = {"seed": 4, "steps": 2, "cfg": 2, "negative_prompt": "blur"}
        options = ["--quantize", "int8", "--cfg", 2, "--negative-prompt", "blur"]
        first, second = (draw("demo", tmp_path / "a.png", *options, "--seed", s, device=device) for s in (4, 5))

        response = client.images.generate(**asked, n=2, extra_body=extra)
        assert [(base64.b64decode(one.b64_json), one.seed) for one in response.data] == [(first, 4), (second, 5)]
        assert "outside the sizes" in response.notes[0]
        (linked,) = client.images.generate(**asked, response_format="url", extra_body=extra).data
        assert linked.url.startswith("data:") and urlopen(linked.url).read() == first
        events = list(client.images.generate(**asked, n=2, stream=True, extra_body=extra))
        assert [event.type for event in events] == ["image_generation.completed"] * 2
        assert [base64.b64decode(event.b64_json) for event in events] == [first, second]

        with pytest.raises(openai.BadRequestError) as refused:
            client.images.generate(prompt="a", size="big")
        assert (refused.value.param, refused.value.type) == ("size", "invalid_request_error")
        with pytest.raises(openai.NotFoundError):
            client.images.generate(prompt="a", model="dall-e-3")


def test_defaults_and_text(server):
    prompt = '<b>"狐"</b>\r\n\0🦊'
    seeds = set()
    for _ in range(2):
        image = Image.open(io.BytesIO(server.png({"prompt": prompt, "size": "auto", "n": None, "steps": 1})))
        assert image.size == (128, 128) and image.text["parameters"].startswith(prompt.replace("\0", " "))
        seeds.add(image.text["parameters"].split("Seed: ")[1])
    assert len(seeds) == 2
    assert server.png(b"\xef\xbb\xbf" + json.dumps(QUICK).encode()) == server.png(QUICK)
    assert server.png(iter([json.dumps(QUICK).encode()])) == server.png(QUICK)  # in chunks


BAD = [
    (b"", 400, None),
    (b"[1]", 400, None),
    (b'{"prompt": "\xff"}', 400, None),
    (b'{"prompt": "\\ud800"}', 400, None),
    (b'{"prompt": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400, None),
    ({}, 400, "prompt"),
    (QUICK | {"prompt": 3}, 400, "prompt"),
    (QUICK | {"prompt": "a" * 40_000}, 400, "prompt"),
    (QUICK | {"negative_prompt": "a" * 40_000}, 400, "negative_prompt"),
    (QUICK | {"size": "4096x4096"}, 400, "size"),
    (QUICK | {"size": "99999999999x16"}, 400, "size"),
    (QUICK | {"size": "-16x-16"}, 400, "size"),
    (QUICK | {"size": "17x16"}, 400, None),
    (QUICK | {"steps": 101}, 400, "steps"),
    (QUICK | {"steps": 1.5}, 400, "steps"),
    (QUICK | {"steps": 2**32 + 1}, 400, "steps"),
    (QUICK | {"n": 5}, 400, "n"),
    (QUICK | {"n": 0}, 400, "n"),
    (QUICK | {"cfg": 1e300}, 400, "cfg"),
    (QUICK | {"cfg": 0.5}, 400, None),
    (QUICK | {"seed": 2**64}, 400, "seed"),
    (QUICK | {"stream": "yes"}, 400, "stream"),
    (QUICK | {"output_format": "webp"}, 400, "output_format"),
    (QUICK | {"output": "/tmp/a.png"}, 400, "output"),
    (QUICK | {"loras": [__file__]}, 400, "loras"),
    (QUICK | {"loras": [7]}, 400, "loras"),
    (QUICK | {"model": __file__}, 404, "model"),
    (b" " * (1 << 20) + json.dumps(QUICK).encode(), 413, None),
    (b"x" * (8 << 20), 413, None),
]


@pytest.mark.parametrize("body, status, field", BAD, ids=range(len(BAD)))
def test_a_bad_request_gets_openais_error(server, body, status, field):
    found, answer = server.ask(body)
    assert (found, answer["error"]["param"]) == (status, field), answer
    assert answer["error"].keys() == {"message", "type", "param", "code"} and 10 < len(answer["error"]["message"]) < 400


def test_paths_and_methods(server):
    assert server.ask(path="/health") == (200, {"status": "ok"})
    assert server.ask()[0] == server.ask({}, path="/v1/models")[0] == server.ask(method="OPTIONS")[0] == 405
    assert server.ask(path="/../model_index.json")[0] == server.ask(path="/v1/models/other")[0] == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec_Fetch_Site": "same-origin"},
        {"Host": "localhost.example"},
        {"X_Forwarded_For": "192.0.2.1"},
        {"X_Forwarded_Host": "public.example"},
        {"X_Real_IP": "192.0.2.1"},
        {"CF_Connecting_IP": "192.0.2.1"},
        {"Via": "1.1 gateway"},
    ],
)
def test_other_sites_are_refused(server, headers):
    assert server.ask(QUICK, **headers)[0] == server.ask(path="/v1/models", **headers)[0] == 403


def test_its_own_site_is_not(server):
    for host in ("localhost", "127.0.0.1:8", "[::1]:8080"):
        assert server.ask(QUICK, Host=host, Origin=f"http://{host}")[0] == 200


def test_the_api_key():
    assert_refused(["serve", "-m", "demo", "--host", "0.0.0.0", "--port", 0], "API key", env={})
    assert_refused(["serve", "-m", "demo", "--port", 0], "API key", env={"LINOCUT_API_KEY": "secret\r"})
    with Server(LINOCUT_API_KEY="secret") as server:
        assert client_of(server, "secret").images.generate(prompt="a", extra_body={"steps": 1}).data
        for key in ("secre", "secrets", "Secret"):
            with pytest.raises(openai.AuthenticationError):
                client_of(server, key).images.generate(prompt="a")
        statuses = {path: server.ask(path=path)[0] for path in ("/", "/health", "/metrics", "/v1/models")}
        assert list(statuses.values()) == [200, 200, 401, 401]
        assert server.ask(QUICK, Host="gpu.example", Authorization="bearer secret")[0] == 200
        assert server.ask(QUICK, Origin="https://other.example", Authorization="Bearer secret")[0] == 403


def test_what_cannot_start_says_why(server):
    assert_refused(["serve", "-m", "demo", "--port", server.port], str(server.port), "--port")
    assert_refused(["serve", "-m", "demo", "--port", 0, "--device", "cpu", "--lora", __file__], "test_server.py")


def test_loras_go_by_name(base, tmp_path):
    ink, wash = (
        Adapter(base.pipeline.transformer, large_layers(base), seed).save(tmp_path / f"{name}.safetensors")
        for seed, name in enumerate(["ink", "file"])
    )
    with Server("--lora", ink, "--lora", f"wash={wash}", "--name", "mine", "--cfg", 1, model=base.folder) as server:
        assert server.ask(path="/v1/models/mine")[1]["loras"] == ["ink", "wash"]
        both = draw(base.folder, tmp_path / "a.png", "--lora", ink, "--lora", f"{wash}:0.5")
        assert server.png(QUICK | {"loras": ["ink", {"name": "wash", "weight": 0.5}]}) == both
        assert server.png(QUICK | {"prompt": "a red fox <lora:ink> <lora:wash:0.5>"}) == both
        for tag in (f"<lora:{ink}>", "<lora:file>", "<lora:ink:11>", f"<lo<lora:ink>ra:{ink}>"):
            assert server.ask(QUICK | {"prompt": tag})[0] == 400
        assert server.png(QUICK) == draw(base.folder, tmp_path / "a.png")
        assert server.ask(QUICK | {"loras": [str(ink)]})[0] == 400
        assert server.ask(QUICK | {"loras": [{"name": "ink", "weight": 1e9}]})[0] == 400

        ink.write_text("damaged")
        status, answer = server.ask(QUICK | {"loras": ["ink"]})
        assert (status, answer["error"]["type"]) == (500, "server_error") and "ink" not in str(answer)
        assert str(ink) in server.process.stderr.readline()
        with pytest.raises(openai.APIError, match="could not be drawn"):
            list(client_of(server).images.generate(prompt="a", stream=True, extra_body={"loras": ["ink"]}))
        assert server.ask(QUICK)[0] == 200


def test_a_cut_prompt_shows_in_the_answer(server):
    cut = [server.ask(QUICK | {"prompt": "a " * count})[1]["data"][0]["cut_tokens"] for count in (1, 600)]
    assert cut[0] == 0 < cut[1]


def test_other_weights_under_a_server_are_an_error_that_health_tells(tmp_path):
    model = shutil.copytree(ROOT / "demo/model", tmp_path / "model")
    with Server(model=model) as server:
        server.png(QUICK)
        weights = model / "text_encoder/model.safetensors"
        save_file({name: -tensor for name, tensor in load_file(weights).items()}, tmp_path / "other", {"format": "pt"})
        shutil.copyfile(tmp_path / "other", weights)
        assert server.ask(QUICK | {"prompt": "a green square"})[0] == 500
        assert str(weights) in server.process.stderr.readline()
        time.sleep(0.1)
        for status, answer in (server.ask(path="/health"), server.ask(QUICK)):
            assert (status, answer["error"]["code"]) == (503, "model_changed") and str(model) not in str(answer)


def test_slow_clients_hold_no_connection_for_long():
    def is_open(connection):
        try:
            return connection.send(b"a") == 1
        except ConnectionError:
            return False

    with Server() as server, ExitStack() as stack:
        drawing = server.begin(SLOW)
        server.wait_for(jobs_running=1)
        slow = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(600)]
        begun = time.monotonic()
        for index, connection in enumerate(slow):
            with suppress(ConnectionError):
                connection.send(b"POST / HTTP/1.1\r\n" + (b"Content-Length: 999\r\n\r\n" if index % 2 else b"X: "))
        assert urlopen(server.url + "/health", timeout=8).status == 200
        while slow := list(filter(is_open, slow)):
            assert time.monotonic() - begun < 25
            time.sleep(0.3)
        assert server.metrics()["jobs_total cancelled"] == 0
        drawing.close()


def test_the_plan_follows_the_requests(device, tmp_path):
    limit = least_limit(small_image("demo", "-W", 384, "-H", 384, device=device))
    with Server("--vram-limit", limit, device=device) as server:
        small = server.png(QUICK)
        assert "Tiled" in Image.open(io.BytesIO(server.png(QUICK | {"size": "384x384"}))).text["parameters"]
        status, answer = server.ask(QUICK | {"size": "2048x2048"})
        assert (status, answer["error"]["code"]) == (400, "too_large")
        assert server.png(QUICK) == small == draw("demo", tmp_path / "a.png", device=device)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_and_clients_that_leave(stream):
    with Server("--max-queue", 1) as server:
        running = server.begin(SLOW | {"stream": stream})
        server.wait_for(jobs_running=1)
        waiting = server.begin(SLOW | {"stream": stream})
        server.wait_for(jobs_waiting=1)
        with pytest.raises(openai.RateLimitError) as refused:
            client_of(server).images.generate(prompt="a")
        assert refused.value.response.headers["Retry-After"] == "1"

        waiting.close()
        server.wait_for(jobs_waiting=0, jobs_running=1)
        running.close()
        server.wait_for(jobs_running=0)
        server.png(QUICK)
        metrics = server.metrics()
        assert [metrics[f"jobs_total {outcome}"] for outcome in ("done", "cancelled", "failed")] == [1, 2, 0]
        assert (metrics["images_total"], metrics["responses_total 429"], metrics["job_seconds_count"]) == (1, 1, 3)


def test_a_stop_answers_what_was_accepted():
    with Server() as server:
        blocking = server.begin(SLOW)
        server.wait_for(jobs_running=1)
        accepted = [server.begin(QUICK), server.begin(QUICK | {"stream": True})]
        server.wait_for(jobs_waiting=2)
        idle = socket.create_connection(("127.0.0.1", server.port))
        server.process.send_signal(signal.SIGTERM)
        while server.ask(path="/health")[0] == 200:
            pass
        assert server.ask(QUICK)[0] == 503
        blocking.close()
        (status, _), (_, events) = map(answer_on, accepted)
        assert status == 200 and b": step 2 of 2" in events and b"image_generation.completed" in events
        assert server.process.wait(30) == 0
        idle.close()


def test_a_thousand_mixed_requests_from_32_clients(device, tmp_path):
    expected = [draw("demo", tmp_path / "a.png", "--seed", seed, device=device) for seed in range(8)]

    def one(index):
        chance = random.Random(index)
        kind = chance.choice(["valid", "valid", "valid", "bad", "bad", "abandoned", "cut off"])
        if kind == "valid":
            seed = chance.randrange(8)
            assert server.png(QUICK | {"seed": seed}) == expected[seed]
        elif kind == "bad":
            body, status, field = chance.choice(BAD)
            found, answer = server.ask(body)
            assert (found, answer["error"]["param"]) == (status, field)
        elif kind == "abandoned":
            server.begin(QUICK | {"steps": 100, "n": 4, "stream": chance.random() < 0.5}).close()
        else:
            server.begin(b'{"prompt": ', Content_Length="100").close()
        return kind

    with Server("--max-queue", 128, device=device) as server, ThreadPoolExecutor(32) as clients:
        process, kinds, sizes = psutil.Process(server.process.pid), Counter(), []
        files_when_idle = process.num_fds()
        for first in range(0, 1000, 250):
            kinds.update(clients.map(one, range(first, first + 250)))
            metrics = server.wait_for(jobs_running=0, jobs_waiting=0)
            sizes.append((process.memory_info().rss, process.num_fds(), process.num_threads()))
        print(kinds, sizes)
        assert (metrics["jobs_total done"], metrics["jobs_total failed"]) == (kinds["valid"], 0)
        # Less than the bodies of two oversized requests.
        assert sizes[-1][0] - sizes[0][0] < 16 << 20
        assert sizes[-1][1] <= files_when_idle + 4 and sizes[-1][2] <= sizes[0][2] + 4
