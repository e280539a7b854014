"""Lays out a ComfyUI as it is installed, with each family's files under their published names.

comfy = ComfyFolder(tmp_path / "ComfyUI")
files = comfy.add_model("z-image", folder_in_diffusers_layout)
linocut("generate", "-m", files.transformer, ...)
"""

import json
from dataclasses import dataclass
from pathlib import Path

from checkpoints import tensors_of
from foreign_files import PREFIX, original_kl_names, original_wan_names, prefixed, renamed, stacked
from safetensors.torch import save_file


@dataclass
class Parts:
    transformer: Path
    text_encoder: Path
    vae: Path
    tokenizer: Path


# The stems of the three files, and the folder of the vocabulary.
PUBLISHED = {
    "z-image": ("z_image_turbo_bf16", "qwen_3_4b", "ae", "qwen25_tokenizer"),
    "qwen-image": ("qwen_image_2.1_bf16", "qwen3vl_8b_bf16", "qwen_image_2.1_vae_bf16", "qwen25_tokenizer"),
    "mage-flow": ("mage_flow_turbo_bf16", "qwen3vl_4b_bf16", "mage_flow_vae_bf16", "qwen25_tokenizer"),
    "moss-image": ("moss_image_sft_bf16", "qwen3.5_9b_bf16", "flux2-vae", "qwen35_tokenizer"),
}


def comfy_tensors(family, model, component):
    """A component of a folder in diffusers' layout, in the names of ComfyUI's file."""
    return comfy_named(family, component, tensors_of(model / component))


def comfy_named(family, component, tensors):
    if component == "transformer":
        return stacked(tensors)
    if component == "vae":
        return {"qwen-image": original_wan_names, "mage-flow": dict}.get(family, original_kl_names)(tensors)
    prefix = "model.language_model." if family == "moss-image" else "model."
    rules = (r"^(model\.)?(language_model\.)?(?=embed|layers|norm)", prefix), (r"^visual", "model.visual")
    return renamed(tensors, *rules)


def all_in_one(family, model):
    """What ComfyUI's node that saves a checkpoint writes."""
    return (
        prefixed(PREFIX, comfy_tensors(family, model, "transformer"))
        | prefixed("text_encoders.qwen3_4b.transformer.", comfy_tensors(family, model, "text_encoder"))
        | prefixed("vae.", comfy_tensors(family, model, "vae"))
    )


def tokenizer_json(model):
    return json.loads(next(model.glob("*/tokenizer.json")).read_bytes())


def write_vocabulary(tokenizer, folder):
    """From the content of a tokenizer.json. ComfyUI keeps the three older files."""
    folder.mkdir(parents=True, exist_ok=True)
    added = {token["id"]: {"content": token["content"], "special": True} for token in tokenizer["added_tokens"]}
    merges = "".join(" ".join(pair) + "\n" for pair in tokenizer["model"]["merges"])
    (folder / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    (folder / "merges.txt").write_bytes(f"#version: 0.2\n{merges}".encode())
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


class ComfyFolder:
    def __init__(self, root):
        self.root, self.models = root, root / "models"
        for shelf in ("checkpoints", "clip", "diffusion_models", "loras", "text_encoders", "unet", "vae"):
            (self.models / shelf).mkdir(parents=True, exist_ok=True)
            (self.models / shelf / f"put_{shelf}_here").touch()

    def paths(self, family):
        *stems, vocabulary = PUBLISHED[family]
        shelves = ("diffusion_models", "text_encoders", "vae")
        files = [self.models / shelf / f"{stem}.safetensors" for shelf, stem in zip(shelves, stems, strict=True)]
        return Parts(*files, self.root / "comfy/text_encoders" / vocabulary)

    def add(self, name, tensors):
        """The name is a path below models/."""
        path = self.models / name
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, path)
        return path

    def add_model(self, family, model):
        """It holds one component in memory at a time."""
        parts = self.paths(family)
        for component in ("transformer", "text_encoder", "vae"):
            self.add(getattr(parts, component), comfy_tensors(family, model, component))
        write_vocabulary(tokenizer_json(model), parts.tokenizer)
        return parts
