"""What Python, previews and HTTP add to an image, and how busy the server keeps the engine.

    python bench/interfaces.py MODEL [--size 1024] [--steps 8] [--device cuda]

Each addition is a call's whole time less the engine's own for that very image, so the engine's noise drops out.
"""

import argparse
import http.client
import itertools
import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import linocut

PROMPTS = (f"a red circle on a blue background, take {number}" for number in itertools.count())


def report(name: str, draw: Callable[[str], float], runs: int) -> None:
    """`draw` gives the engine's seconds."""
    draw(next(PROMPTS))
    engine, added = [], []
    for prompt in itertools.islice(PROMPTS, runs):
        start = time.perf_counter()
        engine.append(draw(prompt))
        added.append(time.perf_counter() - start - engine[-1])
    image, more = statistics.median(engine), statistics.median(added)
    print(f"{name}: {more * 1e3:.1f} ms, or {more / image:.2%}, on an image of {image:.3f} s")


def time_python(options: argparse.Namespace) -> None:
    pipeline = linocut.Pipeline.from_pretrained(options.model, device=options.device)
    settings: dict[str, Any] = {"width": options.size, "height": options.size, "num_inference_steps": options.steps}

    def draw(prompt: str) -> float:
        output = pipeline(prompt, **settings)
        output.images[0].load()
        return output.seconds[0]

    report("Python, to a PIL image", draw, options.runs)

    def seconds(preview: Callable[..., None] | None) -> float:
        return pipeline(next(PROMPTS), preview=preview, **settings).seconds[0]

    start = time.perf_counter()
    first = seconds(lambda *_: None)
    print(f"Fitting the previews' map: {(time.perf_counter() - start - first) * 1e3:.0f} ms")
    # In turns, since a card slows as it warms.
    shares = [seconds(lambda *_: None) / seconds(None) - 1 for _ in range(options.runs)]
    print(f"A preview after each step: {statistics.median(shares):+.2%}")


def time_server(options: argparse.Namespace, port: int) -> None:
    def draw(prompt: str) -> float:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        body = {"prompt": prompt, "width": options.size, "height": options.size, "steps": options.steps}
        connection.request("POST", "/v1/images/generations", json.dumps(body))
        answer = connection.getresponse().read()
        # Parsing the picture would be the client's time.
        return json.loads(b"{" + answer[answer.rindex(b'"seconds"') : -2])["seconds"]

    report("HTTP, to the PNG's last byte", draw, options.runs)
    with ThreadPoolExecutor(8) as clients:
        start = time.perf_counter()
        busy = sum(clients.map(draw, list(itertools.islice(PROMPTS, 4 * options.runs))))
    print(f"With 8 clients the engine is busy {busy / (time.perf_counter() - start):.1%} of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    warnings.simplefilter("ignore", linocut.Notice)
    time_python(options)

    command = [sys.executable, "-m", "linocut", "serve", "-m", options.model, "--device", options.device, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr or () if line.startswith("Serving"))
            time_server(options, int(ready.rsplit(":", 1)[1]))
        finally:
            server.terminate()
            server.communicate()


if __name__ == "__main__":
    main()
