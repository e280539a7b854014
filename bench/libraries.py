"""Times cuBLASLt and cuDNN, through PyTorch, on Z-Image's shapes at 1024x1024. Prints microseconds."""

import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

TOKENS = 4128


def report(name: str, run: Callable[[], object], repeats: int = 600) -> None:
    for count in (20, repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            run()
        torch.cuda.synchronize()
    print(f"{name}: {(time.perf_counter() - start) / repeats * 1e6:.0f}")


def gaussian(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def main() -> None:
    one = torch.ones((), device="cuda")
    for outputs, inputs in [(11520, 3840), (3840, 3840), (20480, 3840), (3840, 10240)]:
        x, w = ((gaussian(rows, inputs) * 100).clamp(-448, 448).to(torch.float8_e4m3fn) for rows in (TOKENS, outputs))
        product = partial(torch._scaled_mm, x, w.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
        report(f"cuBLASLt FP8 {inputs} to {outputs}", product)
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION]):
        qkv = gaussian(1, TOKENS, 3, 30, 128).permute(2, 0, 3, 1, 4)
        report("cuDNN attention", partial(F.scaled_dot_product_attention, *qkv))
    torch.backends.cudnn.benchmark = True
    for side, channels in [(256, 512), (512, 256), (1024, 128)]:
        x = gaussian(1, side, side, channels).permute(0, 3, 1, 2)
        w = gaussian(channels, 3, 3, channels).permute(0, 3, 1, 2)
        report(f"cuDNN convolution {side}x{side}x{channels}", partial(F.conv2d, x, w, padding=1))


if __name__ == "__main__":
    main()
