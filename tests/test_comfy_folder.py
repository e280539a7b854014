"""One file's name in a ComfyUI is enough. Each case must draw the pixels of the folder that it was made from."""

import os
import shutil
from functools import cached_property

import pytest
import random_models
import torch
from checkpoints import tensors_of
from comfy_folder import (
    PUBLISHED,
    ComfyFolder,
    all_in_one,
    comfy_named,
    comfy_tensors,
    tokenizer_json,
    write_vocabulary,
)
from foreign_files import FP8, NVFP4, comfy_names, large_in, llama_names, write_comfy_encoder, write_gguf
from foreign_references import pixels
from hub_mock import MockHub
from programs import ROOT, assert_refused, linocut, run, small_image
from safetensors.torch import load_file, save_file
from test_full_size_names import shapes_of, write_header
from tokenizers import Tokenizer

QUICK = ("--steps", 1)
FLAGS = {"text_encoder": "--text-encoder", "vae": "--vae"}


class Original:
    def __init__(self, family, model, scratch):
        self.family, self.model, self.scratch = family, model, scratch

    @cached_property
    def pixels(self):
        return pixels(self.model, self.scratch, *QUICK)

    def tensors(self, component):
        return comfy_tensors(self.family, self.model, component)


@pytest.fixture(scope="module")
def originals(folder_of, family_model, tmp_path_factory):
    folders = {name: folder_of("wide") if name == "z-image" else family_model(f"{name}-wide") for name in PUBLISHED}
    return {name: Original(name, folder, tmp_path_factory.mktemp("scratch")) for name, folder in folders.items()}


@pytest.fixture(scope="module")
def crowded(originals, tmp_path_factory):
    """All four families, among files of other models and damaged ones."""
    comfy = ComfyFolder(tmp_path_factory.mktemp("crowded") / "ComfyUI")
    for name, original in originals.items():
        comfy.add_model(name, original.model)
    # Only at the published size do Qwen-Image's VAE tensors tell their config.
    vae = comfy.paths("qwen-image").vae
    vae.with_name("small").mkdir()
    vae.rename(vae.with_name("small") / vae.name)
    shutil.copy(originals["qwen-image"].model / "vae/config.json", vae.with_name("small"))
    for shelf in ("text_encoders", "vae", "diffusion_models", "checkpoints"):
        comfy.add(f"{shelf}/t5xxl.safetensors", {"shared.weight": torch.ones(8, 8)})
        (comfy.models / shelf / "empty.gguf").touch()
        (comfy.models / shelf / "gone.safetensors").symlink_to("nowhere")
        (comfy.models / shelf / "loop").symlink_to(".")
        os.mkfifo(comfy.models / shelf / "pipe.safetensors")
    (comfy.models / "text_encoders/config.json").write_text('{"model_type": "t5"}')
    (comfy.models / "text_encoders/cut.safetensors").write_bytes(comfy.paths("z-image").text_encoder.read_bytes()[:-9])
    return comfy


@pytest.fixture
def z_image(originals):
    return originals["z-image"]


@pytest.fixture
def comfy(tmp_path):
    return ComfyFolder(tmp_path / "ComfyUI")


@pytest.fixture
def files(comfy, z_image):
    return comfy.add_model("z-image", z_image.model)


def move(path, to):
    to.parent.mkdir(parents=True, exist_ok=True)
    return path.rename(to)


def notes(path, tmp_path, *options):
    result = run("linocut", *small_image(path, "-o", tmp_path / "a.png", *QUICK, *options))
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("family", PUBLISHED)
def test_each_family_finds_its_own_among_the_others(crowded, originals, family, device, tmp_path):
    original, parts = originals[family], crowded.paths(family)
    # The families that share a vocabulary have small ones of their own here.
    write_vocabulary(tokenizer_json(original.model), parts.tokenizer)
    expected = original.pixels if device == "cpu" else pixels(original.model, tmp_path, *QUICK, device=device)
    assert pixels(parts.transformer, tmp_path, *QUICK, device=device) == expected


def test_inspect_lists_what_can_run(crowded):
    models = {os.path.basename(model["path"]): model for model in linocut("inspect", crowded.root)["models"]}
    for family, variant in [("z-image", "z-image-turbo"), ("moss-image", "moss-image")]:
        parts = crowded.paths(family)
        found = {key: models[parts.transformer.name][key] for key in ("runs", "variant", "text_encoder", "vae")}
        assert found == {
            "runs": True,
            "variant": variant,
            "text_encoder": str(parts.text_encoder),
            "vae": str(parts.vae),
        }
    assert not models["empty.gguf"]["runs"] and "t5xxl.safetensors" not in models
    assert "runs as       z-image-turbo" in run("linocut", "inspect", crowded.models).stdout


def test_the_published_sizes_need_no_config(comfy, z_image):
    """The files have a header and a hole. Here Qwen3 and Qwen3-VL have every shape in common."""
    tokenizer = random_models.make_tokenizer()
    with torch.device("meta"):
        full = random_models.build(random_models.FULL_SIZE, tokenizer=tokenizer)
    for family in PUBLISHED:
        parts = comfy.paths(family)
        write_vocabulary(tokenizer_json(z_image.model), parts.tokenizer)
        for component in ("transformer", "text_encoder", "vae"):
            if family == "z-image":
                tensors = getattr(full, component).state_dict()
            else:
                tensors = {name: torch.empty(x, device="meta") for name, x in shapes_of(family, component).items()}
            if "vl" in getattr(parts, component).name:  # Mage-Flow's list leaves out the vision tower
                tensors["model.visual.pos_embed.weight"] = torch.empty(8, 8)
            named = comfy_named(family, component, tensors)
            write_header({name: ("BF16", list(x.shape)) for name, x in named.items()}, getattr(parts, component))
    models = {model["path"]: model for model in linocut("inspect", comfy.root)["models"]}
    for parts in map(comfy.paths, PUBLISHED):
        found = models[str(parts.transformer)]
        assert found["runs"], found["problem"]
        assert all(found[name] == str(getattr(parts, name)) for name in ("text_encoder", "vae", "tokenizer"))


def test_it_says_what_it_chose(files, tmp_path):
    said = notes(files.transformer, tmp_path)
    assert all(str(path) in said for path in (files.text_encoder, files.vae, files.tokenizer))


def test_the_miniature_keeps_its_configs(comfy, tmp_path):
    files = comfy.add_model("z-image", ROOT / "demo/model")
    assert str(files.vae) in notes(files.transformer, tmp_path, "--variant", "demo")
    assert pixels(files.transformer, tmp_path, *QUICK, "--variant", "demo") == pixels("demo", tmp_path, *QUICK)


def test_older_folders_links_and_a_gguf(comfy, files, z_image, tmp_path):
    dense = tensors_of(z_image.model / "transformer")
    disk = tmp_path / "disk/big"
    (disk / "any").mkdir(parents=True)
    write_gguf(disk / "any/zImageTurbo_v10.gguf", dense, comfy_names(dense), "lumina2", {})
    shutil.rmtree(comfy.models / "unet")
    (comfy.models / "unet").symlink_to(disk)
    (comfy.models / "clip/linked.safetensors").symlink_to(move(files.text_encoder, tmp_path / "blobs/0123"))
    (comfy.models / "vae/flux").symlink_to(move(files.vae, tmp_path / "far/ae.sft").parent)
    assert pixels("ComfyUI/models/unet/any/zImageTurbo_v10.gguf", tmp_path, *QUICK, cwd=tmp_path) == z_image.pixels
    inside = {"cwd": disk, "env": os.environ | {"PWD": str(comfy.models / "unet")}}
    assert pixels("any/zImageTurbo_v10.gguf", tmp_path, *QUICK, **inside) == z_image.pixels


def test_extra_model_paths(comfy, files, z_image, tmp_path):
    move(files.text_encoder, tmp_path / "home/my models/second/a.safetensors")
    move(files.vae, tmp_path / "VAE/ae.safetensors")
    far = shutil.copy(files.transformer, tmp_path / "home/my models")
    settings = comfy.root / "extra_model_paths.yaml"
    text = """# 模型
empty:
comfyui:
    base_path: ~/${SHELF}/
    is_default: true
    unet: .
    clip: |
         missing
         second
other:
    vae: ../VAE
"""
    settings.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    environment = os.environ | {"HOME": str(tmp_path / "home"), "SHELF": "my models"}
    assert pixels(files.transformer, tmp_path, *QUICK, env=environment) == z_image.pixels
    assert pixels(far, tmp_path, *QUICK, env=environment, cwd=comfy.root) == z_image.pixels
    settings.write_text("comfyui: [")
    assert_refused(small_image(files.transformer), settings, "Repair")


def test_of_several_precisions_the_finest_is_taken(comfy, files, z_image, tmp_path):
    encoder = z_image.tensors("text_encoder")
    bare = {name.removeprefix("model."): tensor for name, tensor in encoder.items() if "lm_head" not in name}
    comfy.add("clip/a_half.safetensors", {name: tensor.bfloat16() for name, tensor in encoder.items()})
    comfy.add("vae/a_half.safetensors", {name: x.half() for name, x in tensors_of(z_image.model / "vae").items()})
    write_gguf(comfy.models / "clip/a.gguf", bare, llama_names(bare), "qwen3", {"attn_": "Q4_0"})
    write_comfy_encoder(comfy.models / "clip/a_mixed.safetensors", bare, large_in(FP8, NVFP4))
    shutil.copytree(z_image.model / "text_encoder", comfy.models / "text_encoders/sharded")
    assert pixels(files.transformer, tmp_path, *QUICK) == z_image.pixels
    files.text_encoder.unlink()
    shutil.rmtree(comfy.models / "text_encoders/sharded")
    assert "clip/a_half.safetensors" in notes(files.transformer, tmp_path)


@pytest.mark.parametrize(
    "component, name", [("text_encoder", "model.layers.1.mlp.down_proj.weight"), ("vae", "decoder.conv_in.weight")]
)
def test_different_models_are_a_question(files, z_image, component, name, tmp_path):
    own, tensors = getattr(files, component), z_image.tensors(component)
    tuned = own.with_name("tuned.safetensors")
    save_file(tensors | {name: tensors[name] * 1.03}, tuned)
    assert_refused(small_image(files.transformer), own, tuned, FLAGS[component])
    assert pixels(files.transformer, tmp_path, *QUICK, FLAGS[component], own) == z_image.pixels
    save_file({name: x.flip(0).to(torch.float8_e4m3fn) for name, x in tensors.items()}, tuned)
    assert_refused(small_image(files.transformer), own, tuned, FLAGS[component])


def test_only_what_is_missing_is_downloaded(comfy, files, z_image, tmp_path):
    files.vae.with_name("sd3.5_vae.safetensors").write_bytes(files.vae.read_bytes())
    files.vae.write_bytes(files.vae.read_bytes()[:-1])
    assert_refused(small_image(files.transformer), "needs the VAE of", "ae.safetensors", "truncated", "Give --vae,")
    assert not linocut("inspect", comfy.root)["models"][0]["runs"]
    with MockHub(z_image.model, "Tongyi-MAI/Z-Image-Turbo") as hub:
        online = hub.environment(tmp_path / "hf")
        assert run("linocut", "inspect", comfy.root, env=online).returncode == 0 and not hub.requests
        assert pixels(files.transformer, tmp_path, *QUICK, env=online) == z_image.pixels
        downloads = [name for name in hub.downloads() if not name.endswith(("config.json", "model_index.json"))]
        assert {name.split("/")[0] for name in downloads} == {"vae"}
        assert pixels("z-image-turbo", tmp_path, *QUICK, env=online) == z_image.pixels


def write_gguf_encoder(path, model):
    """With its vocabulary, padded to the table's rows as llama.cpp pads it."""
    gguf = pytest.importorskip("gguf")
    encoder = {name.removeprefix("model."): x for name, x in tensors_of(model / "text_encoder").items()}
    encoder.pop("lm_head.weight", None)
    tokenizer = tokenizer_json(model)
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    known = {index: token for token, index in tokenizer["model"]["vocab"].items()} | added
    rows, kinds = range(len(encoder["embed_tokens.weight"])), gguf.TokenType
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([known.get(row, f"[PAD{row}]") for row in rows])
    writer.add_token_types(
        [kinds.CONTROL if i in added else kinds.NORMAL if i in known else kinds.UNUSED for i in rows]
    )
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    for name, (source,) in llama_names(encoder).items():
        writer.add_tensor(name, encoder[source].numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("vocabulary", ["comfyui", "gguf"])
def test_a_checkpoint_needs_nothing_of_the_comfyui(comfy, files, z_image, vocabulary, tmp_path):
    if vocabulary == "gguf":
        write_gguf_encoder(comfy.models / "clip/Qwen3-4B-F32.gguf", z_image.model)
        files.text_encoder.unlink()
        shutil.rmtree(comfy.root / "comfy")
    linocut("quantize", "-m", files.transformer, "--scheme", "fp8", "-o", tmp_path / "fp8")
    shutil.rmtree(comfy.root)
    assert pixels(tmp_path / "fp8", tmp_path, *QUICK) == pixels(z_image.model, tmp_path, *QUICK, "--quantize", "fp8")
    if vocabulary == "gguf":
        ours, theirs = (Tokenizer.from_file(f"{x}/tokenizer/tokenizer.json") for x in (tmp_path / "fp8", z_image.model))
        text = "<|im_start|>a red fox 在雪地里, cafe\u0301 [PAD399]<|im_end|>"
        assert ours.encode(text).ids == theirs.encode(text).ids


def test_verify_holds_one_file_against_another(comfy, files, z_image):
    dense, path = tensors_of(z_image.model / "transformer"), comfy.models / "unet/small.gguf"
    write_gguf(path, dense, comfy_names(dense), "lumina2", {r"layers.*attention\.": "Q8_0"})
    options = ["-W", 32, "-H", 32, *QUICK, "--device", "cpu", "--max-load-ratio", 10]
    assert 0 < linocut("verify", path, "--against", files.transformer, *options)["velocity_error"] < 0.05


def test_an_all_in_one_checkpoint(comfy, files, z_image, tmp_path):
    no_weights = {"text_encoders.qwen3_4b.logit_scale": torch.tensor(4.6), "model_sampling.sigmas": torch.ones(9)}
    path = comfy.add("checkpoints/zImageTurbo_aio.safetensors", all_in_one("z-image", z_image.model) | no_weights)
    files.text_encoder.unlink()
    files.vae.unlink()
    assert pixels(path, tmp_path, *QUICK) == z_image.pixels
    assert pixels(files.transformer, tmp_path, *QUICK) == z_image.pixels
    options = ["--transformer", path, "--text-encoder", path, "--vae", path]
    assert pixels(z_image.model, tmp_path, *QUICK, *options) == z_image.pixels
    assert [model["runs"] for model in linocut("inspect", comfy.root)["models"]] == [True, True]

    comfy.add(path, {name: x for name, x in load_file(path).items() if not name.startswith("vae.")})
    assert_refused(small_image(z_image.model, "--vae", path), path, "no vae")
    comfy.add(files.vae, z_image.tensors("vae"))
    assert pixels(path, tmp_path, *QUICK) == z_image.pixels


def test_a_lora_by_its_name_in_loras(comfy, files, z_image, tmp_path):
    torch.manual_seed(0)
    layer = "diffusion_model.layers.0.attention.to_v"
    lora = {f"{layer}.lora_A.weight": torch.randn(4, 384) / 8, f"{layer}.lora_B.weight": torch.randn(384, 4) / 8}
    path = comfy.add("loras/styles/ink_v1.5.safetensors", lora)
    expected = pixels(z_image.model, tmp_path, *QUICK, "--lora", path)
    assert expected != z_image.pixels
    for name in ("ink_v1.5", "styles\\ink_v1.5.safetensors"):
        assert pixels(files.transformer, tmp_path, *QUICK, "--lora", name) == expected
    for name in ("inc_v1.5", "styles/inc_v1.5"):
        assert_refused(small_image(files.transformer, "--lora", name), name, "nearest are styles/ink_v1.5")
    other = comfy.add("loras/old/ink_v1.5.safetensors", lora)
    assert_refused(small_image(files.transformer, "--lora", "ink_v1.5"), path, other)


def test_inspect_tells_an_adapters_kind_rank_and_family(tmp_path):
    layer = "diffusion_model.layers.29.attention.to_v"
    lora = {f"{layer}.lora_A.weight": torch.ones(4, 3840), f"{layer}.lora_B.weight": torch.ones(3840, 4)}
    save_file(lora, tmp_path / "a.safetensors")
    report = linocut("inspect", tmp_path / "a.safetensors")
    assert (report["family"], report["adapter"]) == ("Z-Image", {"kind": "LoRA", "rank": 4, "layers": 1})
