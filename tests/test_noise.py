"""Holds the noise to two draws of torch.randn."""

import hashlib
import json

import numpy as np
import pytest
import torch
from programs import ROOT, run

SEEDS = [0, 42, 2**32 + 7, 2**64 - 1]
# Values stay under 8, where FP32 steps by 4.8e-7, and each side rounds a logarithm, a root and a sine.
ROUNDING = 2e-6
# The GPU's fast sine is off by up to about 1e-6, and the radius that scales it can near 7.
FAST_SINE = 1e-5


def noise(seed, count, *threads, kind="fp32"):
    result = run("linocut_test_noise", seed, count, kind, *threads, text=False)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32)


def randn(seed, count, device, dtype=torch.float32):
    generator = torch.Generator(device).manual_seed(seed)
    draws = [torch.randn(count, generator=generator, device=device, dtype=dtype) for _ in range(2)]
    return torch.cat(draws).float().cpu().numpy()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count", [16, 17, 31, 32, 1001, 262144])
def test_cpu_noise_equals_torch(seed, count):
    np.testing.assert_allclose(noise(seed, count), randn(seed, count, "cpu"), rtol=0, atol=ROUNDING)


def test_cpu_noise_in_bf16_equals_that_of_pytorch_2_11():
    """Later versions round FP32 noise instead, and a seed's picture must not change with them."""
    for case, recorded in json.loads((ROOT / "tests/data/bf16-noise.json").read_text()).items():
        values = noise(*case.split(), kind="bf16") + 0  # PyTorch has no negative zeros
        assert hashlib.sha256(values).hexdigest() == recorded, case


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("rows", "extra"), [(0, 1), (0, 1000), (0, 262144), (1, -1), (1, 0), (1, 1), (4, 0), (9, 77)])
def test_cuda_noise_equals_torch(seed, rows, extra):
    card = torch.cuda.get_device_properties(0)
    threads = card.multi_processor_count * card.max_threads_per_multi_processor
    count = rows * threads + extra
    np.testing.assert_allclose(noise(seed, count, threads), randn(seed, count, "cuda"), rtol=0, atol=FAST_SINE)
    # A value near a tie may round the other way, which is one step of BF16.
    theirs = randn(seed, count, "cuda", torch.bfloat16)
    np.testing.assert_allclose(noise(seed, count, threads, kind="bf16"), theirs, rtol=2**-7, atol=FAST_SINE)


def test_cuda_noise_follows_the_published_philox_vector():
    # Random123's known answer for a zero key and counter. A lone thread takes all four values.
    u = (np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]) + 0.5) / 2**32
    expected = [np.sqrt(-2 * np.log(u[i])) * wave(2 * np.pi * u[i + 1]) for i in (0, 2) for wave in (np.sin, np.cos)]
    np.testing.assert_allclose(noise(0, 4, 1)[:4], expected, rtol=0, atol=ROUNDING)


@pytest.mark.parametrize(("arguments", "cause"), [((15,), "16 values"), ((16, 0), "one thread"), ((-1, 256), "not -1")])
def test_impossible_sizes_are_refused(arguments, cause):
    result = run("linocut_test_noise", 0, arguments[0], "fp32", *arguments[1:])
    assert result.returncode == 1
    assert cause in result.stderr
