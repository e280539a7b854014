"""References that hold the weights which a quantized file stands for, and the rules that hold linocut to them."""

import copy
import functools
import re
from dataclasses import dataclass, field

import random_models
import torch
from checkpoints import tensors_of
from PIL import Image
from programs import draw, run
from random_models import PROMPT, Recipe, heads
from safetensors.torch import load_file
from stages import MOST_DB_LOST, MOST_ERROR, error, psnr, reference_encoding, reference_velocity

# Published head sizes, so that shapes give the config. The encoder's widths suit GGUF's blocks of 256.
RECIPE = Recipe(
    transformer={"dim": 384, "n_heads": 3, "n_layers": 1, "n_refiner_layers": 1, "axes_dims": [32, 48, 48]},
    encoder={"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 3, **heads(2, 1, 128)},
    vae={"block_out_channels": [32, 32, 32, 64], "latent_channels": 16, "layers_per_block": 2}
    | {"use_post_quant_conv": False, "use_quant_conv": False},
    dtype=torch.bfloat16,
)
E4M3 = torch.float8_e4m3fn


def is_large(layer):
    return bool(re.search(r"\.(attention|feed_forward|self_attn|attn|mlp|img_mlp|proj)\.[a-z]", layer))


def linears(tensors, chosen=is_large):
    matrices = (name for name, tensor in tensors.items() if name.endswith(".weight") and tensor.ndim == 2)
    return [layer for name in sorted(matrices) if chosen(layer := name.removesuffix(".weight"))]


def retrained(tensors):
    """Other weights than the model's, so that a test fails if the file that holds them is ignored."""
    return tensors | {f"{layer}.weight": tensors[f"{layer}.weight"].flip(0) for layer in linears(tensors)}


@dataclass
class Arithmetic:
    """How a layer is meant to run. Its input is multiplied by `smoothing`, rotated in groups, and rounded per token."""

    activations: str | None = None
    smoothing: torch.Tensor | float = 1.0
    group: int = 0
    weight_in_fp8: bool = False


@dataclass
class Written:
    """A file or folder, with what its writer says that it holds, under the reference's names."""

    path: object
    weights: dict
    arithmetic: dict = field(default_factory=dict)


def rotate(x, group):
    if not group:
        return x
    step = (torch.ones(4, 4) - 2 * torch.eye(4).flip(0)) / 2
    return (x.unflatten(-1, (-1, group)) @ functools.reduce(torch.kron, [step] * (group.bit_length() // 2))).flatten(-2)


def group_for(width):
    return next(size for size in (256, 64, 16, 4) if width % size == 0)


def round_rows(x, kind):
    scale = (x.abs().amax(-1, keepdim=True) / (127 if kind == "int8" else 448)).clamp(min=1e-30)
    return ((x / scale).round() if kind == "int8" else (x / scale).to(E4M3).float()) * scale


def emulate(module, weight, how):
    weight = rotate(weight.float() / how.smoothing, how.group)
    weight = round_rows(weight, "fp8") if how.weight_in_fp8 else weight
    bias = None if module.bias is None else module.bias.float()

    def forward(x):
        rounded = round_rows(rotate(x.float() * how.smoothing, how.group), how.activations)
        return torch.nn.functional.linear(rounded, weight, bias).to(x.dtype)

    module.forward = forward


def holding(model, written, dtype):
    """A copy of an FP32 model with the file's weights: exact in FP32, and in BF16 with the activations rounded too."""
    model = copy.deepcopy(model)
    if written:
        model.load_state_dict(written.weights)
    if dtype == torch.bfloat16:
        for parameter in model.parameters():  # not the buffers: rotary frequencies stay FP32
            parameter.data = parameter.data.to(dtype)
        for layer, how in written.arithmetic.items() if written else ():
            if how.activations and is_large(layer):
                emulate(model.get_submodule(layer), written.weights[f"{layer}.weight"], how)
    return model


class Base:
    def __init__(self, folder):
        self.folder = random_models.save(RECIPE, folder)
        self.pipeline = random_models.load(folder, torch.float32)
        rounded = random_models.load(folder, torch.bfloat16)
        self.components = {torch.float32: self.pipeline.components, torch.bfloat16: rounded.components}

    def weights(self, component="transformer"):
        return tensors_of(self.folder / component)

    def retrained(self, component="transformer"):
        return retrained(self.weights(component))

    def references(self, **written):
        """Two pipelines: the exact one, and the one whose error is the measure. The named components are copies."""
        pair = []
        for dtype, shared in self.components.items():
            own = {name: holding(getattr(self.pipeline, name), written[name], dtype) for name in written}
            pair.append(type(self.pipeline)(**shared | own))
            pair[-1].set_progress_bar_config(disable=True)
        return pair


def reference_stage(pipeline, stage, inputs):
    if stage == "encoded":
        return reference_encoding(pipeline, PROMPT * 3).float()
    return reference_velocity(pipeline.transformer, inputs).float()


def assert_within_rounding(found, exact, rounded):
    ours, theirs = error(found, exact), error(rounded, exact)
    print(f"ratio {ours / theirs:.2f}: {ours:.4f}, and {theirs:.4f} for the reference")
    assert theirs < 0.25, "the measure is too coarse to show a mistake"
    assert ours <= MOST_ERROR * theirs
    return ours / theirs


def assert_picture_matches(references, model, path, *options, device):
    def drawn(pipeline):
        return pipeline(PROMPT, 96, 64, 4, guidance_scale=0, generator=torch.Generator().manual_seed(5)).images[0]

    exact, rounded = map(drawn, references)
    draw(model, path, "-p", PROMPT, "-W", 64, "-H", 96, "--steps", 4, "--rng", "cpu", *options, device=device)
    ours, theirs = psnr(Image.open(path), exact), psnr(rounded, exact)
    print(f"{ours:.1f} dB, and {theirs:.1f} dB for the reference")
    assert ours >= theirs - MOST_DB_LOST


def pixels(model, scratch, *options, device="cpu", **process_options):
    """Without the PNG's text, which records the options."""
    draw(model, scratch / "pixels.png", "-W", 32, "-H", 64, *options, device=device, **process_options)
    return Image.open(scratch / "pixels.png").tobytes()


def linocut_decoded(path, scratch):
    result = run("linocut_test_decode", path, scratch / "decoded.safetensors")
    assert result.returncode == 0, result.stderr
    return {name: tensor.clone() for name, tensor in load_file(scratch / "decoded.safetensors").items()}
