"""Small models that edit, and the pictures and cases that their references are run on.

They are reference_models.py's wide ones, with a vision tower and a VAE encoder in the published proportions.
Mage-Flow's outputs are recorded (data/README.md), for these exact weights, pictures and cases.
"""

import functools
import json
import re
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import reference_models
import torch
from PIL import Image
from programs import edit_json
from safetensors.torch import load_file, save_file

INSTRUCTION = "a red fox in the snow"
TOWER = {"hidden_size": 144, "num_heads": 2, "depth": 4, "intermediate_size": 88, "num_position_embeddings": 36}
TOWER |= {"deepstack_visual_indexes": [0, 2]}


@dataclass
class EditCase:
    references: list  # each one's width, height and mode
    width: int | None = None
    height: int | None = None
    reference_size: int | None = None
    steps: int = 3
    cfg: float = 1
    negative_prompt: str | None = None


# diffusers cannot take references under 65,536 pixels.
CASES = {
    "qwen-image": {
        "two": EditCase([(200, 450, "RGB"), (500, 330, "RGBA")], 64, 96, 288),
        "guided": EditCase([(300, 290, "RGB")], 96, 32, 256, 2, 3, "a lazy dog"),
    },
    "mage-flow": {
        "two": EditCase([(90, 70, "RGB"), (300, 500, "RGB")], 64, 48),
        "guided": EditCase([(55, 83, "RGB")], steps=4, cfg=3.5, negative_prompt="a lazy dog"),
    },
}


def picture(width, height, mode="RGB"):
    """Smooth shapes under some grain, so that both its place and its detail matter."""
    random = np.random.RandomState(zlib.crc32(f"{width} {height} {mode}".encode()))
    coarse = random.randint(-60, 316, (6, 6, len(mode)))
    rows, columns = np.arange(height) * 6 // height, np.arange(width) * 6 // width
    levels = coarse[rows][:, columns] + random.randint(-30, 30, (height, width, len(mode)))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8).squeeze())


def _rewrite(folder, stem, build):
    for old in folder.glob("*.safetensors*"):
        old.unlink()
    with torch.device("meta"):
        shapes = {name: ("BF16", list(tensor.shape)) for name, tensor in build().state_dict().items()}
    reference_models.write_random(shapes, folder / f"{stem}.safetensors")


def save(family, folder):
    import diffusers
    import transformers

    reference_models.save(f"{family}-wide", folder)
    encoder, vae = folder / "text_encoder", folder / "vae"
    config = json.loads((encoder / "config.json").read_text())
    edit_json(encoder / "config.json", vision_config=config["vision_config"] | TOWER)
    settings = transformers.AutoConfig.from_pretrained(encoder)
    _rewrite(encoder, "model", lambda: transformers.Qwen3VLForConditionalGeneration(settings))
    # With the usual gains attention is so even that a reference's place, or its absence, hardly shows.
    for path in (folder / "transformer").glob("*.safetensors"):
        tensors = load_file(path)
        save_file(
            {name: value * (3 if re.search("norm_q|to_out.0.weight", name) else 1) for name, value in tensors.items()},
            path,
            {"format": "pt"},
        )
    if family == "mage-flow":
        edit_json(folder / "model_index.json", _linocut_variant="mage-flow-edit")
        return folder
    edit_json(vae / "config.json", base_dim=8)
    kind = diffusers.AutoencoderKLQwenImage21
    _rewrite(vae, "diffusion_pytorch_model", lambda: kind.from_config(kind.load_config(vae)))
    return folder


def processor_for(tokenizer):
    """As the published preprocessor_config.json has it."""
    import transformers

    patches = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2}
    size = {"shortest_edge": 65536, "longest_edge": 16777216}
    images = transformers.Qwen2VLImageProcessor(size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3, **patches)
    return transformers.Qwen3VLProcessor(
        images, tokenizer, transformers.Qwen3VLVideoProcessor(), tokenizer.chat_template
    )


@functools.cache
def expected(family):
    if family == "mage-flow":
        return load_file(reference_models.DATA / "mage-flow/edit.safetensors")
    import qwen_reference

    with tempfile.TemporaryDirectory() as folder:
        return qwen_reference.expected_edits(save(family, Path(folder)))
