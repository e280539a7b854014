"""What each scheme is defined to compute, in plain FP64."""

import torch
from checkpoints import E2M1, decode, layers_of, rotate, tensors_of

SCHEMES = ["auto", "int8", "fp8", "fp8-calibrated", "fp8-weight-only", "nvfp4"]
# From each layer to the first of those that share its input.
FIRST = {"to_k": "to_q", "to_v": "to_q", "w3": "w1", "k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
FIRST |= {"proj": "gate_layer", "add_k_proj": "add_q_proj", "add_v_proj": "add_q_proj"}
FIRST |= {"k": "q", "v": "q", "ffn_gate": "ffn_up"}


def first_of(name, layers):
    parent, _, last = name.rpartition(".")
    return name if name in layers else f"{parent}.{FIRST.get(last, last)}"


def round_rows(x, scheme):
    largest = x.abs().amax(-1, keepdim=True)
    if scheme in ("int8", "nvfp4"):
        return (x / largest * 127).round() * largest / 127
    return (x / largest * 448).to(torch.float8_e4m3fn).double() * largest / 448


def round_nvfp4(x):
    blocks, scale = x.unflatten(1, (-1, 16)), x.abs().max() / 2688
    scales = (blocks.abs().amax(-1, keepdim=True) / 6 / scale).to(torch.float8_e4m3fn).double() * scale
    return (E2M1[((blocks / scales)[..., None] - E2M1).abs().argmin(-1)] * scales).flatten(1)


class PlainLayer(torch.nn.Module):
    """What a scheme is defined to compute, from the dense weight and the checkpoint's smoothing vector."""

    def __init__(self, dense, scheme, smoothing):
        super().__init__()
        self.scheme, self.smoothing = scheme, smoothing
        self.bias = 0 if dense.bias is None else dense.bias.double()
        self.turn = rotate if scheme in ("int8", "nvfp4") else lambda x: x
        weight = self.turn(dense.weight.double() / smoothing)
        self.weight = round_nvfp4(weight) if scheme == "nvfp4" else round_rows(weight, scheme)

    def forward(self, x):
        y = self.turn(x.double() * self.smoothing)
        y = y if self.scheme == "fp8-weight-only" else round_rows(y, self.scheme)
        return (y @ self.weight.T + self.bias).to(x.dtype)


def make_layers_plain(model, checkpoint, component="transformer"):
    """Also holds the checkpoint's weights to the definition's."""
    layers, stored = layers_of(checkpoint, component), tensors_of(checkpoint / component)
    for name, module in list(model.named_modules()):
        first = first_of(name, layers)
        if isinstance(module, torch.nn.Linear) and first in layers and layers[first]["scheme"] != "none":
            smoothing = stored.get(f"{first}.pre_quant_scale", torch.tensor(1)).double()
            plain = PlainLayer(module, layers[first]["scheme"], smoothing)
            # Only values that FP32 puts on the other side of a tie may differ, each by one step.
            differs = ~torch.isclose(decode(stored, name), plain.weight, rtol=1e-5, atol=0)
            assert differs.double().mean() < 0.005, name
            model.set_submodule(name, plain)
