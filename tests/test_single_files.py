"""Dense files in ComfyUI's names, and models that are put together from lone files.

Names and configs change no value, so each must draw the very pixels of the folder that it was made from.
"""

import json
import shutil
from functools import cache, cached_property

import pytest
import torch
from checkpoints import tensors_of
from comfy_folder import comfy_tensors
from diffusers.loaders import single_file_utils
from foreign_files import (
    PREFIX,
    comfy_names,
    original_kl_names,
    prefixed,
    stacked,
    write_gguf,
    write_unsloth,
    write_w8a8,
)
from foreign_references import pixels
from hub_mock import MockHub
from programs import assert_refused, edit_json, linocut, small_image
from safetensors.torch import save_file

TURBO = "z_image_turbo_bf16.safetensors"
# Each family's title, its variant and the tokenizer's folder.
FAMILIES = {
    "z-image": ("Z-Image", "z-image-turbo", "tokenizer"),
    "qwen-image": ("Qwen-Image", "qwen-image-2.1", "processor"),
    "mage-flow": ("Mage-Flow", "mage-flow-turbo", "text_encoder"),
    "moss-image": ("MOSS-Image", "moss-image", "tokenizer"),
}


class Files:
    def __init__(self, family, model, folder):
        self.title, self.variant, tokenizer = FAMILIES[family]
        self.model, self.tokenizer = model, model / tokenizer
        stem = self.variant.replace("-", "_")
        self.transformer, self.text_encoder, self.vae = (
            folder / f"{name}.safetensors" for name in (f"{stem}_bf16", "encoder", "ae")
        )
        for component in ("transformer", "text_encoder", "vae"):
            save_file(comfy_tensors(family, model, component), getattr(self, component))

    @cached_property
    def pixels(self):
        return pixels(self.model, self.vae.parent)

    def options(self, *components):
        return [item for name in components for item in ("--" + name.replace("_", "-"), getattr(self, name))]

    def others(self):
        return self.options("text_encoder", "vae", "tokenizer")


@pytest.fixture(scope="module")
def z_image(folder_of, tmp_path_factory):
    return Files("z-image", folder_of("wide"), tmp_path_factory.mktemp("files"))


@pytest.fixture(scope="module")
def files_of(z_image, family_model, tmp_path_factory):
    def write(family):
        return Files(family, family_model(f"{family}-wide"), tmp_path_factory.mktemp("files"))

    return cache(lambda family: z_image if family == "z-image" else write(family))


@pytest.fixture(scope="module", params=FAMILIES)
def files(request, files_of):
    return files_of(request.param)


def test_diffusers_reads_the_names_that_these_tests_write(base):
    transformer, vae = base.weights(), base.weights("vae")
    for dense, found in [
        (transformer, single_file_utils.convert_z_image_transformer_checkpoint_to_diffusers(stacked(transformer))),
        (vae, single_file_utils.convert_ldm_vae_checkpoint(original_kl_names(vae), base.pipeline.vae.config)),
    ]:
        assert found.keys() == dense.keys() and all(torch.equal(found[name], dense[name]) for name in dense)


@pytest.mark.parametrize("component", ["transformer", "text_encoder", "vae"])
def test_a_component_in_comfyuis_names(files, component, tmp_path):
    model = shutil.copytree(files.model, tmp_path / "model")
    for path in (model / component).glob("*.safetensors*"):
        path.unlink()
    assert pixels(model, tmp_path, *files.options(component)) == files.pixels


def test_all_three_on_each_device(files, device, tmp_path):
    options = files.options("transformer", "text_encoder", "vae")
    assert pixels(files.model, tmp_path, *options, device=device) == pixels(files.model, tmp_path, device=device)


def test_a_file_inside_a_model_takes_the_rest_from_it(files, tmp_path):
    model = shutil.copytree(files.model, tmp_path / "model", ignore=shutil.ignore_patterns("transformer"))
    path = model / files.transformer.name
    save_file(prefixed(PREFIX, stacked(tensors_of(files.model / "transformer"))), path)
    assert pixels(path, tmp_path) == files.pixels


def test_lone_files_need_no_base_model(files, tmp_path):
    if files.title == "Qwen-Image":  # its VAE's config can be inferred only at the published size
        options = [*files.options("text_encoder", "tokenizer"), "--vae", files.model / "vae"]
    else:
        options = files.others()
    assert pixels(files.transformer, tmp_path, *options) == files.pixels


def test_inspect_and_verify_take_a_lone_file(files):
    report = linocut("inspect", files.transformer)
    transformer = report["components"]["transformer"]
    assert report["family"].startswith(files.title) and not transformer["dialect"]
    parameters = sum(tensor.numel() for tensor in tensors_of(files.model / "transformer").values())
    # Mage-Flow does not load the part of its last block that would update the text.
    assert transformer["precision"] == "bf16" and 0.9 <= transformer["resident_bytes"] / (2 * parameters) <= 1.05
    assert report["weights_gb"] == pytest.approx(transformer["resident_bytes"] / 1e9, abs=0.001)
    assert linocut("verify", files.transformer)["passed"]


def test_a_gguf_file_gives_its_config_too(z_image, tmp_path):
    dense = tensors_of(z_image.model / "transformer")
    path = write_gguf(tmp_path / "z-image-turbo-F32.gguf", dense, comfy_names(dense), "lumina2", {}).path
    assert pixels(path, tmp_path, *z_image.others()) == z_image.pixels


def test_a_folder_with_only_a_transformer(base, tmp_path):
    folder = write_w8a8(tmp_path / "Z-Image-Turbo-W8A8", base.weights(), base.folder / "transformer/config.json").path
    others = ["--text-encoder", base.folder / "text_encoder", "--vae", base.folder / "vae"]
    found = pixels(folder, tmp_path, *others, "--tokenizer", base.folder / "tokenizer")
    assert found == pixels(base.folder, tmp_path, "--transformer", folder)


def test_the_variant_is_never_guessed(z_image, tmp_path):
    def variant(path, *options):
        return linocut(*small_image(path, "-o", tmp_path / "a.png", *z_image.others(), *options))["variant"]

    def named(name):
        return shutil.copyfile(z_image.transformer, tmp_path / name)

    unknown = named("my_favourite.safetensors")
    assert_refused(small_image(unknown, *z_image.others()), "--variant")
    assert variant(unknown, "--variant", "z-image") == "z-image"
    assert variant(named("Z-Image-Turbo-FP8.safetensors")) == "z-image-turbo"
    assert variant(named("z_image_bf16.safetensors")) == "z-image"
    assert variant(z_image.transformer, "--variant", "z-image") == "z-image"


def steps_of(model, tmp_path, *options):
    return [
        "generate",
        "-m",
        model,
        "-p",
        "a",
        "-W",
        16,
        "-H",
        16,
        "--device",
        "cpu",
        "-o",
        tmp_path / "a.png",
        *options,
    ]


@pytest.mark.parametrize(
    "name, variant",
    [
        ("zImageTurbo_v10", "z-image-turbo"),
        ("myMix ZImage.Turbo", "z-image-turbo"),
        ("zImageBase_2000steps", "z-image"),
        ("myMixZImage", None),
    ],
)
def test_a_name_tells_the_variant_however_it_is_spelt(z_image, name, variant, tmp_path):
    (path := tmp_path / f"{name}.safetensors").symlink_to(z_image.transformer)
    assert linocut("inspect", path)["variant"] == variant


@pytest.mark.parametrize(
    "family, name",
    [
        ("moss-image", "moss_image_sft_turbo_bf16"),
        ("z-image", "Z-Image-Distilled-8step"),
        ("z-image", "z_image_lightning"),
        ("z-image", "z_image_turbo_dedistilled"),
        ("mage-flow", "mage_flow_4-steps"),
    ],
)
def test_a_name_that_speaks_of_distilling_asks_for_the_steps(files_of, family, name, tmp_path):
    files = files_of(family)
    (path := tmp_path / f"{name}.safetensors").symlink_to(files.transformer)
    command = steps_of(path, tmp_path, *files.others())
    assert_refused(command, name, "--steps and --cfg")
    assert linocut(*command, "--steps", 1, "--cfg", 1)["steps"] == 1


def test_so_does_a_folder_a_replacement_a_checkpoint_and_a_lora(model, tmp_path):
    distilled = shutil.copytree(model, tmp_path / "Z-Image-Distilled")
    linocut("quantize", "-m", distilled, "--scheme", "fp8", "-o", tmp_path / "fp8")
    for source, *options in [[distilled], [model, "--transformer", distilled], [tmp_path / "fp8"]]:
        assert_refused(steps_of(source, tmp_path, *options), distilled.name, "50 steps")
    lora, layer = tmp_path / "Distill-8-Steps.safetensors", "transformer.layers.0.attention.to_v"
    save_file({f"{layer}.lora_A.weight": torch.ones(4, 120), f"{layer}.lora_B.weight": torch.ones(120, 4)}, lora)
    assert_refused(steps_of(model, tmp_path, "--lora", lora), lora.name, "50 steps")
    assert linocut(*steps_of(tmp_path / "fp8", tmp_path, "--variant", "z-image-turbo"))["steps"] == 8


@pytest.mark.parametrize("component", ["text_encoder", "vae"])
def test_no_family_takes_anothers_component(files, files_of, component):
    for other in map(files_of, FAMILIES):
        # These two share Qwen3-VL, and only its published sizes differ.
        if other is files or (
            component == "text_encoder" and {files.title, other.title} == {"Qwen-Image", "Mage-Flow"}
        ):
            continue
        assert_refused(small_image(files.model, *other.options(component)), getattr(other, component), "needs its own")


def test_an_encoder_with_a_vision_tower_is_not_qwen3_whatever_its_config_says(model):
    path = model / "text_encoder/model.safetensors"
    save_file(tensors_of(path.parent) | {"visual.pos_embed.weight": torch.ones(8, 8)}, path)
    assert_refused(small_image(model), path, "visual.pos_embed")


def test_another_published_vocabulary_is_refused(files_of, tmp_path):
    """Qwen3's tokens are all rows of Qwen3.5's table, and mean other words there."""
    files = files_of("moss-image")
    model = shutil.copytree(files.model, tmp_path / "model")
    config = json.loads((model / "text_encoder/config.json").read_text())
    edit_json(model / "text_encoder/config.json", text_config=config["text_config"] | {"vocab_size": 248320})
    tokenizer = json.loads((model / "tokenizer/tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    edit_json(model / "tokenizer/tokenizer.json", model=tokenizer["model"] | {"vocab": vocabulary | {"last": 151668}})
    assert_refused(["inspect", model], "151669 tokens", "248320")


def test_unsloths_base_model_names_the_variant_and_must_agree(base, tmp_path):
    path = write_unsloth(
        tmp_path / "transformer_fp8.pt", base.weights(), "fp8-row", base_model="Tongyi-MAI/Z-Image"
    ).path
    others = ["--text-encoder", base.folder / "text_encoder", "--vae", base.folder / "vae"]
    command = small_image(path, *others, "--tokenizer", base.folder / "tokenizer", "-o", tmp_path / "a.png")
    assert linocut(*command)["variant"] == "z-image"
    assert_refused([*command, "--variant", "z-image-turbo"], "Tongyi-MAI/Z-Image")
    assert_refused(small_image(base.folder, "--transformer", path), "Tongyi-MAI/Z-Image")


def test_the_rest_comes_from_the_base_repository(z_image, tmp_path):
    with MockHub(z_image.model, "Tongyi-MAI/Z-Image-Turbo") as hub:
        assert pixels(z_image.transformer, tmp_path, env=hub.environment(tmp_path / "hf")) == z_image.pixels
        assert not [name for name in hub.downloads() if name.startswith("transformer/") and "safetensors" in name]
        hub.requests.clear()
        options = z_image.options("text_encoder", "vae")
        assert pixels(z_image.transformer, tmp_path, *options, env=hub.environment(tmp_path / "2")) == z_image.pixels
        assert not [name for name in hub.downloads() if name.endswith(".safetensors")]
    offline = hub.environment(tmp_path / "empty", HF_HUB_OFFLINE=1)
    assert_refused(small_image(z_image.transformer), "Tongyi-MAI/Z-Image-Turbo", env=offline)


@pytest.mark.parametrize(
    "repository, file", [("org/files", f"split_files/diffusion_models/{TURBO}"), ("org/z_image_turbo", "a.safetensors")]
)
def test_a_file_on_the_hub(z_image, repository, file, tmp_path):
    served = tmp_path / "served" / file
    served.parent.mkdir(parents=True)
    shutil.copyfile(z_image.transformer, served)
    shutil.copyfile(z_image.vae, served.with_name("another.safetensors"))
    with MockHub(tmp_path / "served", repository) as hub:
        found = pixels(f"{repository}/{file}", tmp_path, *z_image.others(), env=hub.environment(tmp_path / "hf"))
        assert found == z_image.pixels and hub.downloads() == [file]


def test_a_file_of_another_family_or_component_is_refused(z_image, family_model, tmp_path):
    other = family_model("mage-flow-wide")
    assert_refused(small_image(other, "--transformer", z_image.transformer), TURBO)
    assert_refused(small_image(z_image.model, "--transformer", z_image.vae), z_image.vae.name)
    assert_refused(small_image(z_image.vae, "--variant", "z-image-turbo", *z_image.others()), z_image.vae.name)


def test_fused_and_separate_layers_together_are_refused(z_image, tmp_path):
    dense, name = tensors_of(z_image.model / "transformer"), "layers.0.attention.to_k.weight"
    save_file(stacked(dense) | {name: dense[name]}, tmp_path / "a.safetensors")
    assert_refused(small_image(z_image.model, "--transformer", tmp_path / "a.safetensors"), "layers.0.attention")
