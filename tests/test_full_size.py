"""The full architecture with random weights, against diffusers and torchao.

Needs a card of 80 GB, and LINOCUT_FULL_SIZE naming a folder with 50 GB free. The dense model and its
checkpoint stay there, for bench/h100.sh.
"""

import os
import shutil
from pathlib import Path

import pytest
import random_models
import torch
from PIL import Image
from programs import linocut
from random_models import FULL_SIZE, PROMPT
from stages import error, error_ratios, linocut_stages, make_inputs, reference_stages, reference_velocity

pytestmark = pytest.mark.skipif("LINOCUT_FULL_SIZE" not in os.environ, reason="LINOCUT_FULL_SIZE is not set")
CARDS = ["cuda", "cuda-portable"]


@pytest.fixture(scope="module")
def folders():
    return (Path(os.environ["LINOCUT_FULL_SIZE"]) / "dense", Path(os.environ["LINOCUT_FULL_SIZE"]) / "fp8")


@pytest.fixture(scope="module")
def reference(folders, cuda):
    from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_

    with torch.device(cuda):
        pipeline = random_models.build(FULL_SIZE, tokenizer=random_models.real_tokenizer())
    pipeline.save_pretrained(folders[0], max_shard_size="5GB")
    inputs = make_inputs(pipeline, 26, 128, 128)
    rounded = reference_stages(pipeline, PROMPT, inputs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = reference_stages(pipeline.to(torch.float32), PROMPT, inputs)
    transformer = pipeline.transformer.to(torch.bfloat16)
    quantize_(
        transformer,
        Float8DynamicActivationFloat8WeightConfig(granularity=PerRow()),
        lambda module, name: isinstance(module, torch.nn.Linear) and (".attention." in name or "feed_forward" in name),
    )
    torchao = reference_velocity(transformer, inputs)
    del pipeline, transformer
    torch.cuda.empty_cache()
    return inputs, exact, rounded, torchao


@pytest.fixture(scope="module")
def checkpoint(folders, reference):
    report = linocut("quantize", "-m", folders[0], "-o", folders[1], "--scheme", "fp8", "--force")
    print(report)
    assert report["components"]["transformer"]["parameters"] == 6_154_908_736
    return folders[1]


@pytest.mark.parametrize("device", CARDS)
def test_dense_is_as_close_as_bf16(folders, reference, device, tmp_path):
    inputs, exact, rounded, _ = reference
    found = linocut_stages(folders[0], device, PROMPT, inputs, tmp_path)
    print({name: (error(found[name], exact[name]), error(rounded[name], exact[name])) for name in exact})
    assert max(error_ratios(found, exact, rounded).values()) <= 1.2


@pytest.mark.parametrize("device", CARDS)
def test_fp8_is_as_close_as_torchao(checkpoint, reference, device, tmp_path):
    inputs, exact, _, torchao = reference
    found = linocut_stages(checkpoint, device, PROMPT, inputs, tmp_path)
    ours, theirs = error(found["velocity"], exact["velocity"]), error(torchao, exact["velocity"])
    print(f"FP8 velocity error {ours:.4f}, torchao {theirs:.4f}")
    assert ours <= 1.2 * theirs


@pytest.mark.parametrize("scheme", ["fp8", "int8", "auto", "fp8-weight-only", "nvfp4"])
def test_each_scheme_passes_verification(folders, reference, scheme, tmp_path):
    output = folders[0].with_name("verified")
    print(linocut("quantize", "-m", folders[0], "-o", output, "--scheme", scheme, "--device", "cuda", "--force"))
    report = linocut("verify", output, "--against", folders[0], "--device", "cuda", "-p", PROMPT)
    print(report)
    shutil.rmtree(output)
    assert report["passed"]


def test_checkpoint_draws_what_quantizing_at_load_draws(folders, checkpoint, tmp_path):
    request = ["generate", "-p", PROMPT, "--seed", 1, "--device", "cuda"]
    print(linocut(*request, "-m", checkpoint, "-o", tmp_path / "a.png"))
    print(linocut(*request, "-m", folders[0], "--quantize", "fp8", "-o", tmp_path / "b.png"))
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()
    image = Image.open(tmp_path / "a.png")
    assert image.size == (1024, 1024) and image.entropy() > 7
