"""linocut.ray, on a local cluster of CPU workers."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import programs
import psutil
import pytest
import ray
from programs import contents, draw
from ray import serve
from serving import QUICK, SLOW, Client, free_port
from test_edits_route import check_edits, with_pictures
from test_lora import Adapter, large_layers

import linocut.ray


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with statistics off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        ray.init("local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=200 << 20)
    yield
    ray.shutdown()


def workers():
    def has_engine(process):
        try:
            return any("liblinocut_cpu" in part.path for part in process.memory_maps())
        except psutil.Error:
            return False

    return [process for process in psutil.Process().children(recursive=True) if has_engine(process)]


def test_a_batch_outlives_a_killed_worker(tmp_path):
    lines = [json.dumps({"prompt": f"a red circle {i}", "seed": i}) for i in range(60)]
    (tmp_path / "prompts.jsonl").write_text("\n".join(lines))

    def batch():
        return linocut.ray.generate("demo", tmp_path / "prompts.jsonl", tmp_path / "ray", workers=2, device="cpu")

    with ThreadPoolExecutor() as thread:
        running = thread.submit(batch)
        while len(list(tmp_path.glob("ray/*.png"))) < 5 or len(workers()) < 2:
            assert not running.done(), running.result()
            time.sleep(0.02)
        workers()[0].kill()
        assert len(list(tmp_path.glob("ray/*.png"))) < 50
        written = running.result(300)

    command = ["generate", "-m", "demo", "--device", "cpu", "--prompts", tmp_path / "prompts.jsonl"]
    programs.linocut(*command, "-o", tmp_path / "alone")
    assert len(written) == 60 and contents(tmp_path / "ray") == contents(tmp_path / "alone")
    assert batch() == []
    written[7].unlink()
    assert batch() == [written[7]] and contents(tmp_path / "ray") == contents(tmp_path / "alone")


def test_a_lora_is_the_callers_and_one_failure_loses_no_other_image(base, tmp_path, monkeypatch):
    monkeypatch.chdir(with_pictures(tmp_path))
    Adapter(base.pipeline.transformer, large_layers(base)).save(tmp_path / "a.safetensors")
    lines = [
        {"prompt": "b", "loras": ["prompts.jsonl"]},
        QUICK | {"cfg": 1, "loras": ["a.safetensors"], "image": "source.jpg"},
    ]
    (tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(linocut.Error, match="1 of 2 images.*00001"):
        linocut.ray.generate(base.folder, "prompts.jsonl", "out", device="cpu")
    assert list(contents(tmp_path / "out").values()) == [
        draw(base.folder, tmp_path / "a.png", "--lora", "a.safetensors", "-i", "source.jpg")
    ]


def test_what_cannot_run_is_refused_before_it_starts(tmp_path):
    (tmp_path / "prompts.txt").write_text('a\n{"prompt": "b", "width": 17}')
    with pytest.raises(linocut.Error, match="line 2"):
        linocut.ray.generate("demo", tmp_path / "prompts.txt", tmp_path, device="cpu")
    (tmp_path / "prompts.txt").write_text("a")
    with pytest.raises(linocut.Error, match="no GPUs"):
        linocut.ray.generate("demo", tmp_path / "prompts.txt", tmp_path)
    with pytest.raises(TypeError, match="seed"):
        linocut.ray.application("demo", defaults={"seed": 1})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", None])
def test_a_replica_needs_a_key_unless_serve_listens_on_loopback(host, monkeypatch):
    client = SimpleNamespace(http_config=SimpleNamespace(host=host))
    monkeypatch.setattr(linocut.ray, "_get_global_client", lambda: client, raising=False)
    arguments = "demo", {"device": "cpu"}, '{"prompt": ""}'
    with pytest.raises(linocut.Error, match="API key"):
        linocut.ray._Replica(*arguments, {"api_key": ""})
    linocut.ray._Replica(*arguments, {"api_key": "secret"}).check_health()


def test_the_deployment_answers_as_the_server_does(tmp_path):
    server = Client(free_port())
    serve.start(http_options={"host": "127.0.0.1", "port": server.port})
    serve.run(linocut.ray.application("demo", device="cpu", limits={"max_queue": 3}))
    try:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
        asked = {"prompt": "a red fox", "size": "32x48", "extra_body": {"seed": 5, "steps": 2}}
        (image,), (event,) = client.images.generate(**asked).data, client.images.generate(**asked, stream=True)
        assert base64.b64decode(image.b64_json) == base64.b64decode(event.b64_json) == draw("demo", tmp_path / "a.png")
        assert [model.id for model in client.models.list()] == ["demo"] and b"<textarea" in server.ask(path="/")[1]
        assert server.ask(QUICK | {"n": 5})[0] == 400 and server.ask(b" " * (2 << 20))[0] == 413
        assert server.ask(QUICK, Origin="https://other.example")[0] == 403
        check_edits(server, with_pictures(tmp_path))

        for stream in (False, True):
            leaving = [server.begin(SLOW | {"stream": stream}) for _ in range(4)]
            server.wait_for(jobs_running=1, jobs_waiting=3)
            assert (server.ask(path="/health")[0], server.ask(QUICK)[0]) == (200, 429)
            for connection in leaving:
                connection.close()
            server.wait_for(jobs_running=0, jobs_waiting=0)
    finally:
        serve.shutdown()
