"""Small Qwen-Image 2.1, Mage-Flow and MOSS-Image folders, and the cases that their references are run on.

Qwen-Image's runs here. The others' outputs are recorded (data/README.md), for these exact weights, inputs and cases.
"""

import functools
import json
import math
import re
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

DATA = Path(__file__).parent / "data"
PROMPT = "a red fox 在雪地里, 3 cubs 🦊"
SEED = 7
DTYPES = {"BF16": torch.bfloat16, "F32": torch.float32, "I64": torch.int64}


@dataclass
class StageCase:
    text_rows: int
    height: int
    width: int
    sigma: float
    prompt: str = PROMPT


@dataclass
class ImageCase:
    """None leaves a setting to the default, in linocut and in the reference."""

    width: int
    height: int
    steps: int | None
    cfg: float | None
    negative_prompt: str | None = None
    uncond_skip_layers: str | None = None
    vae_dtype: str | None = None
    shift: float | None = None


LONG = PROMPT + " x7" * 45
TOO_LONG = "x7 " * 1500

# Qwen-Image's reference needs a multiple of 4 cells. In BF16 it rounds sigma, which would widen the rule, so its
# sigmas are ones that survive. Mage-Flow's are not, since there the rounding is part of the model.
STAGE_CASES = {
    "qwen-image-wide": {
        "even": StageCase(32, 4, 6, 0.5),
        "odd": StageCase(13, 3, 4, 0.25, ""),
        "large": StageCase(150, 12, 13, 0.125, LONG),
    },
    "qwen-image-odd": {"even": StageCase(7, 2, 2, 0.25), "odd": StageCase(33, 4, 5, 0.5, "\n fox ")},
    "mage-flow-wide": {
        "even": StageCase(32, 4, 6, 0.3),
        "odd": StageCase(13, 3, 5, 0.947, " "),
        "large": StageCase(150, 12, 13, 0.7, LONG),
        "two-windows-across": StageCase(9, 2, 35, 0.3),
    },
    "mage-flow-odd": {
        "even": StageCase(7, 2, 2, 0.3, TOO_LONG),
        "odd": StageCase(33, 5, 3, 0.857, "\n fox "),
        "two-windows-down": StageCase(9, 35, 3, 0.1),
    },
    "moss-image-wide": {
        "even": StageCase(32, 4, 6, 0.671),
        "odd": StageCase(13, 3, 5, 0.024, ""),
        "large": StageCase(150, 12, 13, 0.968, LONG),
    },
    "moss-image-odd": {"even": StageCase(7, 2, 2, 0.463, TOO_LONG), "odd": StageCase(33, 5, 3, 1.0, "\n fox \t")},
}

IMAGE_CASES = {
    "qwen-image-wide": {"plain": ImageCase(64, 64, 8, None), "guided": ImageCase(96, 64, 4, 3.5, "a lazy dog")},
    "qwen-image-odd": {
        "plain": ImageCase(32, 96, 3, 1),
        "guided": ImageCase(64, 32, 4, 2, "a lazy dog"),
        "shifted": ImageCase(32, 64, 4, 1, shift=5),
    },
    "qwen-image-turbo": {"plain": ImageCase(64, 96, None, None)},
    "mage-flow-wide": {
        "plain-even": ImageCase(64, 64, 4, 1),
        "plain-odd": ImageCase(80, 48, 3, 1),
        "guided-even": ImageCase(64, 32, 4, 5),
        "guided-odd": ImageCase(48, 80, 4, 3.5, "a lazy dog"),
    },
    "mage-flow-odd": {"plain-odd": ImageCase(48, 48, 8, 1), "guided-even": ImageCase(32, 64, 4, 3.5, "a lazy dog")},
    "moss-image-wide": {
        "plain-even": ImageCase(64, 64, 8, 1),
        "plain-odd": ImageCase(80, 48, 3, 1, vae_dtype="fp32"),
        "guided-even": ImageCase(64, 32, 4, 3, uncond_skip_layers="none"),
        "guided-odd": ImageCase(48, 80, 4, 3.5, "a lazy dog", "1,2", "fp32"),
    },
    # This one has a block 22, which the negative pass leaves out by default.
    "moss-image-odd": {"plain-odd": ImageCase(48, 48, 4, 1), "guided-even": ImageCase(32, 64, 4, None)},
}


def data_path(name, suffix):
    family, size = name.rsplit("-", 1)
    return DATA / family / (size + suffix)


def describe(name):
    return json.loads(data_path(name, ".json").read_text())


@functools.cache
def expected(name):
    if not name.startswith("qwen-image"):
        return load_file(data_path(name, ".safetensors"))
    import qwen_reference

    with tempfile.TemporaryDirectory() as folder:
        return qwen_reference.expected(name, save(name, Path(folder)))


def unfold(pattern):
    """a.{0-2,5}.b names four tensors."""
    if not (match := re.fullmatch(r"(.*)\{(.*)\}(.*)", pattern)):
        return [pattern]
    spans = [[int(end) for end in span.split("-")] for span in match[2].split(",")]
    return [f"{match[1]}{index}{match[3]}" for span in spans for index in range(span[0], span[-1] + 1)]


def tensor_list(weights):
    """Each tensor's type and shape, by name."""
    return {
        name: ("I64" if name.endswith("num_batches_tracked") else weights["dtype"], shape)
        for pattern, shape in weights["tensors"].items()
        for name in unfold(pattern)
    }


def noise(name, shape):
    """NumPy promises never to change RandomState's stream."""
    return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)).float()


def random_weight(name, shape):
    """Gains, biases and statistics too, since a mistake with a gain of 1 or a bias of 0 would not show."""
    values = noise(name, shape)
    if "embed_tokens" in name:
        return values
    if name.endswith("A_log"):
        return values - 2.5  # some heads remember a whole prompt
    if name.endswith("running_var"):
        return values.abs() + 0.5
    if name in ("decoder.conv_out.weight", "pipeline.final_layer.linear.weight"):
        values *= 0.5  # so that few pixels are clipped
    if len(shape) > 1 and not name.endswith("gamma"):
        return values / math.sqrt(math.prod(shape[1:]))
    stored_less_one = "text_norm" in name or (name.startswith("language_model.") and "linear_attn" not in name)
    return values * 0.3 + (name.endswith(("weight", "gamma")) and not stored_less_one)


def write_random(tensors, path):
    values = {name: random_weight(name, shape).to(DTYPES[dtype]) for name, (dtype, shape) in tensors.items()}
    save_file(values, path, {"format": "pt"})


def save(name, folder, write_weights=write_random):
    description = describe(name)
    for path, content in description["files"].items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(json.dumps(content, indent=2))
    shutil.copyfile(data_path(name, "").with_name("tokenizer.json"), folder / description["tokenizer"])
    for stem, weights in description["weights"].items():
        tensors, count = tensor_list(weights), weights["shards"]
        places = {}
        for index in range(count):
            path = folder / (stem + (f"-{index + 1:05}-of-{count:05}" if count > 1 else "") + ".safetensors")
            shard = dict(list(tensors.items())[index::count])
            write_weights(shard, path)
            places |= dict.fromkeys(shard, path.name)
        if count > 1:
            (folder / f"{stem}.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def make_inputs(name, case):
    description = describe(name)
    return {
        "text": noise("text", (case.text_rows, description["text_width"])).bfloat16().float(),
        "latent": noise("latent", (description["latent_channels"], case.height, case.width)).bfloat16().float(),
        "sigma": torch.tensor([case.sigma]),
    }


def sample(values):
    """The part of a stage's output that is kept: at most 4,096 values, from all over it."""
    return values.flatten()[np.random.RandomState(0).permutation(values.numel())[:4096]]
