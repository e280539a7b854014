"""Instruction editing, held to diffusers and to Mage-Flow's authors by test_parity.py's rule."""

import dataclasses
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from checkpoints import tensors_of
from comfy_folder import comfy_tensors
from edit_models import CASES, INSTRUCTION, TOWER, expected, picture
from foreign_files import llama_names, write_gguf
from PIL import Image
from programs import assert_refused, draw, least_limit, linocut, small_image
from reference_models import SEED, sample
from safetensors.torch import load_file, save_file
from stages import MOST_DB_LOST, MOST_ERROR, error, linocut_stages, psnr

from linocut import Pipeline, _native

EVERY = [(family, case) for family in CASES for case in CASES[family]]
SMALL = {"num_inference_steps": 2, "cfg": 1, "seed": 3, "output_resolution": 64}


def fields_of(family, name, folder):
    case = CASES[family][name]
    paths = [str(folder / f"reference-{index}.png") for index in range(len(case.references))]
    for path, shape in zip(paths, case.references, strict=True):
        picture(*shape).save(path)
    return dataclasses.asdict(case) | {"references": paths}


def edit(model, fields, path, *options, device="cpu"):
    flags = [item for reference in fields.pop("references") for item in ("-r", reference)]
    flags += [item for name, value in fields.items() if value for item in ("--" + name.replace("_", "-"), value)]
    report = linocut(
        "generate", "-m", model, "-p", INSTRUCTION, "--seed", SEED, "--device", device, "-o", path, *flags, *options
    )
    return np.asarray(Image.open(path)), report


def run_stages(model, family, name, device, folder):
    height, width = expected(family)[f"images/{name}"].shape[:2]
    fields = json.dumps(fields_of(family, name, folder) | {"width": width, "height": height})
    inputs = {"latent": expected(family)[f"noise/{name}"].contiguous()}
    return linocut_stages(model, device, INSTRUCTION, inputs, folder, edit=fields)


def ratio(found, family, key):
    assert found.numel() == expected(family)[f"{key}/size"], key
    return error(sample(found), expected(family)[key]) / expected(family)[f"{key}/bf16_error"].item()


def decibels_lost(pixels, family, name):
    exact = expected(family)[f"images/{name}"].numpy()
    assert pixels.shape == exact.shape
    ours, theirs = psnr(pixels, exact), expected(family)[f"images/{name}/bf16_psnr"].item()
    print(f"{ours:.1f} dB, and {theirs:.1f} dB for the reference in BF16")
    return theirs - ours


@pytest.mark.parametrize("family, name", EVERY)
def test_stages_and_image(editing_model, family, name, device, tmp_path):
    found = run_stages(editing_model(family), family, name, device, tmp_path)
    ratios = {stage: ratio(values, family, f"stages/{name}/{stage}") for stage, values in found.items()}
    print(ratios)
    assert len(ratios) == 4 and max(ratios.values()) <= MOST_ERROR, ratios
    pixels, _ = edit(editing_model(family), fields_of(family, name, tmp_path), tmp_path / "a.png", device=device)
    assert decibels_lost(pixels, family, name) <= MOST_DB_LOST


@pytest.mark.parametrize(
    "family, mistake, stage",
    [
        ("qwen-image", "pictures-in-line", "encoded"),
        ("qwen-image", "tower-axes-swapped", "seen"),
        ("qwen-image", "references-on-their-side", "velocity"),
        ("mage-flow", "references-at-the-results-place", "velocity"),
    ],
)
def test_the_rule_catches(editing_model, family, mistake, stage, tmp_path):
    """A mistake on either side is the same disagreement, so it was made in the reference."""
    found = run_stages(editing_model(family), family, "two", "cpu", tmp_path)[stage]
    assert ratio(found, family, f"stages/two/{stage}") <= MOST_ERROR < ratio(found, family, f"mistakes/{mistake}")


@pytest.mark.parametrize("family", CASES)
def test_the_order_of_references_matters(editing_model, family, tmp_path):
    fields = fields_of(family, "two", tmp_path)
    fields["references"].reverse()
    assert decibels_lost(edit(editing_model(family), fields, tmp_path / "a.png")[0], family, "two") > MOST_DB_LOST


@pytest.mark.parametrize("family, name", EVERY)
def test_eight_bit_attention_costs_what_it_does_from_text(editing_model, family, name, device, tmp_path):
    def drawn(bits, **changes):
        fields = fields_of(family, name, tmp_path) | changes
        pixels, report = edit(editing_model(family), fields, tmp_path / "a.png", "--attention", bits, device=device)
        assert (report["eight_bit_attention_blocks"] > 0) == (bits == 8)
        return pixels

    edited = drawn(16)
    from_text = {"references": [], "reference_size": None, "width": edited.shape[1], "height": edited.shape[0]}
    ours, usual = psnr(drawn(8), edited), psnr(drawn(8, **from_text), drawn(16, **from_text))
    print(f"{ours:.1f} dB, and {usual:.1f} dB from text")
    assert usual - MOST_DB_LOST <= ours < np.inf


@pytest.mark.parametrize("family", CASES)
def test_the_least_memory_gives_the_same_edit(editing_model, family, device, tmp_path):
    fields = fields_of(family, "guided", tmp_path)
    free, _ = edit(editing_model(family), dict(fields), tmp_path / "a.png", device=device)
    sizes = ["--reference-size", 256, "--size", "96x32"] if family == "qwen-image" else []
    options = [
        "-r",
        *fields["references"],
        *sizes,
        "--steps",
        fields["steps"],
        "--cfg",
        fields["cfg"],
        "--device",
        device,
    ]
    least = least_limit(["generate", "-m", editing_model(family), "-p", INSTRUCTION, *options]) + 1_000_000
    tight, report = edit(editing_model(family), fields, tmp_path / "a.png", "--vram-limit", least, device=device)
    assert report["streamed_gb"] and psnr(tight, free) > 40


class Stages(list):
    preview = None

    def progress(self, stage, done, total):
        self += [stage] * (done == 0 and stage in ("see", "encode", "read references"))

    def notice(self, message):
        pass


@pytest.mark.parametrize("bits", ["8", "16"])
def test_editing_again_reuses_the_pictures_and_changes_no_pixel(editing_model, bits, device):
    def session():
        options = _native.Options(editing_model("qwen-image"), {"device": device, "attention": bits}, {})
        return _native.Session(options, Stages())

    def drawn(session, prompt, seed, *shapes):
        images = [_native.Input.from_pixels("a", shape, picture(*shape).tobytes(), b"", "") for shape in shapes]
        stages, request = Stages(), json.dumps(SMALL | {"prompt": prompt, "seed": seed})
        return session.generate(request, {"image": images}, stages)[0].png(), sorted(stages)

    used, first, second = session(), (80, 60), (50, 70)
    assert drawn(used, "a fox", 1, first)[1] == ["encode", "read references", "see"]
    for prompt, seed, shapes, stages in [
        ("a fox", 2, [first], []),
        ("a dog", 2, [first], []),
        ("a dog", 2, [second], ["encode", "read references", "see"]),
        ("a fox", 2, [second, first], ["read references"]),
    ]:
        assert drawn(used, prompt, seed, *shapes) == (drawn(session(), prompt, seed, *shapes)[0], stages)


def test_a_picture_is_not_edited_with_the_noise_that_drew_it(editing_model):
    pipeline = Pipeline.from_pretrained(editing_model("qwen-image"), device="cpu")
    with pytest.warns(UserWarning, match="outside the sizes"):
        drawn = pipeline("a fox", width=64, height=64, **SMALL | {"output_resolution": None}).images[0]
        bare = Image.frombytes(drawn.mode, drawn.size, drawn.tobytes())
        same, other = (
            [pipeline("a dog", image=one, **SMALL | {"seed": seed}).png() for one in (drawn, bare)] for seed in (3, 4)
        )
    assert same[0] != same[1] and other[0] == other[1]


def test_the_result_has_the_last_references_shape(editing_model):
    from diffusers.pipelines.qwenimage21.pipeline_qwenimage21 import calculate_dimensions

    pipeline = Pipeline.from_pretrained(editing_model("qwen-image"), device="cpu")
    for size in (192, 108), (100, 400), (50, 32), (33, 47):
        with pytest.warns(UserWarning):
            image = pipeline("a dog", image=[picture(64, 64), picture(*size)], **SMALL).images[0]
        assert image.size == calculate_dimensions(64 * 64, size[0] / size[1])[:2]


def test_a_mask_confines_an_edit(editing_model):
    source, mask = picture(150, 100), Image.new("L", (150, 100))
    mask.paste(255, (0, 0, 40, 100))
    pipeline = Pipeline.from_pretrained(editing_model("qwen-image"), device="cpu")
    with pytest.warns(UserWarning):
        image = pipeline("a dog", image=source, mask_image=mask, **SMALL).images[0]
    changed = (np.asarray(image) != np.asarray(source.convert("RGBA"))).any(2)
    assert "References: 1" in image.info["parameters"] and changed[:, :40].mean() > 0.99 and not changed[:, 80:].any()


@pytest.mark.parametrize("family", CASES)
def test_a_checkpoint_keeps_what_pictures_need(editing_model, family, device, tmp_path):
    source, checkpoint = editing_model(family), tmp_path / "checkpoint"
    quick = "--steps", 2, "--cfg", 1, "--device", device
    (tmp_path / "prompts.txt").write_text("a red fox\na lazy dog\nsnow\nan old bridge\n")
    options = "--calibration-prompts", tmp_path / "prompts.txt", "--calibration-size", 64, *quick
    report = linocut("quantize", "-m", source, "-o", checkpoint, "--scheme", "int8", *options)
    assert (report["format_version"], report["picture_parts"]) == (2, ["vae_encoder", "vision_tower"])
    fields = fields_of(family, "two", tmp_path)
    assert psnr(edit(checkpoint, fields, tmp_path / "a.png", device=device)[0], expected(family)["images/two"]) > 35
    verifying = ["verify", checkpoint, "-W", 64, "-H", 64, "--max-load-ratio", 1, *quick, "--against"]
    verified = linocut(*verifying, source)
    assert verified["checks"]["picture parts"]["passed"] and len(verified["images"]) == 3

    # Without the tower, calibration sees no pictures, and comes to other factors.
    blind = shutil.copytree(source, tmp_path / "blind")
    tensors = load_file(blind / "text_encoder/model.safetensors")
    save_file(
        {name: value for name, value in tensors.items() if "visual" not in name},
        blind / "text_encoder/model.safetensors",
    )
    linocut("quantize", "-m", blind, "-o", tmp_path / "other", "--scheme", "int8", *options)
    shard = "transformer/linocut-01.safetensors"
    assert (tmp_path / "other" / shard).read_bytes() != (checkpoint / shard).read_bytes()
    assert_refused(
        small_image(blind, "-r", tmp_path / "reference-0.png", "-H", 64), "has no vision tower", "--text-encoder"
    )


@pytest.mark.parametrize("family", CASES)
def test_comfyuis_files_edit_alike(editing_model, family, tmp_path):
    model, options = editing_model(family), []
    for component in ("text_encoder", "vae"):
        save_file(comfy_tensors(family, model, component), tmp_path / f"{component}.safetensors")
        options += ["--" + component.replace("_", "-"), tmp_path / f"{component}.safetensors"]
    found, usual = (
        edit(model, fields_of(family, "two", tmp_path), tmp_path / "a.png", *given)[0] for given in (options, [])
    )
    assert np.array_equal(found, usual)


def write_mmproj(path, tower):
    """With the names and the split that llama.cpp's converter gives it."""
    kinds, writer = gguf.MODEL_TENSOR, gguf.GGUFWriter(path, "clip")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, TOWER["depth"])
    for name, tensor in tower.items():
        module, kind = name.rsplit(".", 1)
        values, last = tensor.float().numpy(), module.split(".")[-1]
        if "deepstack" in name:
            block = TOWER["deepstack_visual_indexes"][int(name.split(".")[2])]
            own = {"norm": kinds.V_DS_NORM, "linear_fc1": kinds.V_DS_FC1, "linear_fc2": kinds.V_DS_FC2}[last]
            module = gguf.TENSOR_NAMES[own].format(bid=block)
        elif "merger" in name:
            module = {"norm": gguf.TENSOR_NAMES[kinds.V_POST_NORM], "linear_fc1": "mm.0", "linear_fc2": "mm.2"}[last]
        else:
            module = names.get_name(module)
        if values.ndim == 5:
            writer.add_tensor(f"{module}.weight.1", np.ascontiguousarray(values[:, :, 1]))
            values = np.ascontiguousarray(values[:, :, 0])
        writer.add_tensor(f"{module}.{kind}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("name", ["mmproj-Qwen3VL-8B-Instruct-F16", "Qwen3-VL-8B-Instruct.mmproj-Q8_0", "mmproj-BF16"])
def test_a_gguf_encoder_finds_its_mmproj(editing_model, name, tmp_path):
    model, encoder = editing_model("qwen-image"), tmp_path / "Qwen3-VL-8B-Instruct-UD-Q4_K_XL.gguf"
    tensors = {key.removeprefix("model."): value for key, value in tensors_of(model / "text_encoder").items()}
    language = {
        key.removeprefix("language_model."): value for key, value in tensors.items() if key.startswith("language")
    }
    write_gguf(encoder, language, llama_names(language), "qwen3vl", {})
    (tmp_path / "mmproj-Another-Model-BF16.gguf").write_text("is never opened")
    usual = edit(model, fields_of("qwen-image", "two", tmp_path), tmp_path / "a.png")[0]
    assert_refused(small_image(model, "--text-encoder", encoder, "-r", tmp_path / "a.png", "-H", 64), encoder, "mmproj")
    write_mmproj(tmp_path / f"{name}.gguf", {key: value for key, value in tensors.items() if key.startswith("visual")})
    assert np.array_equal(
        edit(model, fields_of("qwen-image", "two", tmp_path), tmp_path / "a.png", "--text-encoder", encoder)[0], usual
    )


def test_quantizing_at_load_does_not_depend_on_the_first_request(editing_model, tmp_path):
    """Python calibrates before it has a request, and the command line after."""
    model, path = editing_model("qwen-image"), tmp_path / "reference.png"
    picture(64, 64).save(path)
    with pytest.warns(UserWarning):
        png = Pipeline.from_pretrained(model, device="cpu", quantize="int8")("a fox", image=path, **SMALL).png()
    options = "-p", "a fox", "-r", path, "--reference-size", 64, "-W", 64, "-H", 64, "--seed", 3, "--quantize", "int8"
    assert draw(model, tmp_path / "a.png", *options) == png


def test_text_loads_neither_part(editing_model, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    linocut("quantize", "-m", editing_model("qwen-image"), "-o", checkpoint, "--scheme", "fp8")
    for part in ("vae_encoder", "vision_tower"):
        (checkpoint / part / "linocut-01.safetensors").write_bytes(b"damaged")
    linocut(*small_image(checkpoint, "-H", 64, "-o", tmp_path / "a.png"))
    assert_refused(small_image(checkpoint, "-H", 64, "-i", tmp_path / "a.png"), "vae_encoder/linocut-01.safetensors")
    assert_refused(["verify", checkpoint], "vae_encoder/linocut-01.safetensors")


def test_what_cannot_be_edited(editing_model, tmp_path):
    picture(64, 64).save(path := tmp_path / "a.png")
    qwen, mage = (["generate", "-m", editing_model(family), "-p", "a fox", "-r", path] for family in CASES)
    assert_refused(small_image("demo", "-r", path), "demo does not edit", "-i")
    assert_refused([*mage, "--variant", "mage-flow"], "mage-flow does not edit", "--variant")
    assert_refused([*qwen, *["-r", path] * 10], "11 references", "up to 10")
    assert_refused([*qwen, "--reference-size", 5], "reference size of 5")
    layer = "text_encoder.model.visual.blocks.0.attn.proj.lora_"
    save_file(
        {layer + "A.weight": torch.ones(1, 144), layer + "B.weight": torch.ones(144, 1)}, tmp_path / "a.safetensors"
    )
    assert_refused([*qwen, "--lora", tmp_path / "a.safetensors"], "a.safetensors", "vision tower")


def test_bench_makes_up_references(editing_model):
    size = "-W", 64, "-H", 64, "--reference-size", 64, "--steps", 1, "--cfg", 1, "--runs", 1, "--device", "cpu"
    for family in CASES:
        report = linocut("bench", "-m", editing_model(family), "--references", 2, *size)
        assert 0 < report["pictures_s"] < report["encode_s"] and report["again_s"] > 0
