"""Each scheme against its definition in plain FP64, and `auto` against its promise."""

import copy
import io
import shutil

import numpy as np
import pytest
import random_models
import torch
from checkpoints import layers_of
from judge import CAPTIONS
from PIL import Image
from plain_schemes import SCHEMES, make_layers_plain
from programs import ROOT, assert_refused, contents, draw, least_limit, linocut, run, small_image
from random_models import PROMPT
from safetensors.torch import load_file, save_file
from stages import error, linocut_stages, make_inputs, psnr, reference_stages

QUICK = ["--calibration-size", 64, "--steps", 3, "--cfg", 1]


def quantize(model, output, scheme, *options, device="cpu"):
    return linocut("quantize", "-m", model, "-o", output, "--scheme", scheme, "--device", device, *options)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", ["wide", "odd"])
def test_a_scheme_stores_and_costs_what_its_definition_does(folder_of, name, scheme, device, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    report = quantize(folder_of(name), checkpoint, scheme, "--text-encoder-scheme", scheme, *QUICK, device=device)
    for component in ("transformer", "text_encoder"):
        assert (scheme if scheme != "auto" else "int8") in report["components"][component]["precision"] or (
            (name, scheme, component) == ("odd", "nvfp4", "text_encoder")  # no width is a multiple of 16
        )
    dense = random_models.load(folder_of(name), torch.float32)
    inputs, prompt = make_inputs(dense, 20, 26, 18), PROMPT * 3
    exact = reference_stages(dense, prompt, inputs)
    plain = copy.deepcopy(dense)
    for component in ("transformer", "text_encoder"):
        model = getattr(plain, component)
        make_layers_plain(getattr(model, "model", model), checkpoint, component)
        torch.nn.Module.to(model, torch.bfloat16)
    rounded = reference_stages(plain, prompt, inputs)
    found = linocut_stages(checkpoint, device, prompt, inputs, tmp_path)
    for stage in ("encoded", "velocity"):
        assert 0.7 <= error(found[stage], exact[stage]) / error(rounded[stage], exact[stage]) <= 1.2, stage


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_same_inputs_give_the_same_bytes_and_the_same_picture_as_at_load(scheme, device, tmp_path):
    for output in ("a", "b"):
        quantize("demo", tmp_path / output, scheme, "--text-encoder-scheme", scheme, device=device)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    at_load = draw("demo", tmp_path / "a.png", "--quantize", scheme, "--text-encoder-scheme", scheme, device=device)
    assert draw(tmp_path / "a", tmp_path / "b.png", device=device) == at_load


@pytest.mark.parametrize("outliers", [False, True])
def test_auto_has_at_most_half_of_fp8s_error(with_outliers, outliers, device, tmp_path):
    model = with_outliers if outliers else ROOT / "demo/model"
    reference = random_models.load(model, torch.float32)
    errors, reports = {"auto": 0, "fp8": 0}, {}
    for scheme in errors:
        reports[scheme] = quantize(model, tmp_path / scheme, scheme, device=device)
    for seed, caption in enumerate(CAPTIONS[::10]):  # none of which calibration uses
        trajectory = []
        generator = torch.Generator().manual_seed(seed)
        reference(
            caption, 128, 128, 8, guidance_scale=0, generator=generator, output_type="latent",
            callback_on_step_end=lambda _, step, t, state, seen=trajectory: seen.append(state["latents"][0]) or state,
        )  # fmt: skip
        text = reference.encode_prompt(caption, do_classifier_free_guidance=False)[0][0].detach()
        inputs = {"text": text, "latent": trajectory[seed], "sigma": reference.scheduler.sigmas[seed + 1, None]}
        exact = reference_stages(reference, caption, inputs)["velocity"]
        for scheme in errors:
            errors[scheme] += (
                error(linocut_stages(tmp_path / scheme, device, caption, inputs, tmp_path)["velocity"], exact) / 5
            )
    print(errors)
    assert errors["auto"] <= errors["fp8"] / 2
    by_scheme = reports["auto"]["components"]["transformer"]["large_parameters"]
    assert by_scheme.get("none", 0) <= 0.05 * sum(by_scheme.values())


def test_measured_errors_are_true_and_decide(with_outliers, tmp_path):
    # Pinned layers are measured too.
    pins = ["--pin", "*layers.0.*=int8", "--pin", "*layers.1.*=fp8"]
    quantize(with_outliers, tmp_path / "pinned", "auto", *pins)
    layers = layers_of(tmp_path / "pinned")
    assert 0.003 < layers["layers.0.attention.to_q"]["error"] < 0.02
    assert 0.015 < layers["layers.1.attention.to_q"]["error"] < 0.05
    assert 0.003 < layers["layers.2.attention.to_q"]["error"] < 0.02

    chosen = {name: layer["error"] for name, layer in layers.items() if name >= "layers.2"}
    budget = sorted(chosen.values())[3]
    quantize(with_outliers, tmp_path / "strict", "auto", "--error-budget", repr(budget))
    strict = layers_of(tmp_path / "strict")
    assert all((strict[name]["scheme"] == "none") == (measured > budget) for name, measured in chosen.items())


def test_int8_is_smoothed_and_widens_what_is_over_budget(with_outliers, device, tmp_path):
    request = ["-p", CAPTIONS[0], "-W", 128, "-H", 128, "--steps", 8]
    pictures = [
        Image.open(io.BytesIO(draw(with_outliers, tmp_path / "a.png", *request, *options, device=device)))
        for options in ([], ["--quantize", "int8"])
    ]
    assert psnr(*pictures) >= 50
    quantize(with_outliers, tmp_path / "strict", "int8", "--error-budget", 0.001, "--pin", "*.w2=int8", device=device)
    schemes = {name: layer["scheme"] for name, layer in layers_of(tmp_path / "strict").items()}
    assert all(scheme == ("int8" if name.endswith(".w2") else "none") for name, scheme in schemes.items())


def test_8_bit_attention_adds_at_most_a_quarter_to_the_velocitys_error(device, tmp_path):
    """The first block's attention is so sharp that rounding moves it, and the second's is flat."""
    small = random_models.RECIPES["narrow"]
    shape = {"dim": 384, "n_heads": 3, "n_layers": 2, "n_refiner_layers": 0, "axes_dims": [32, 48, 48]}
    pipeline = random_models.build(random_models.Recipe(shape, small.encoder, small.vae))
    for block, sharpness in zip(pipeline.transformer.layers, (10, 0.3), strict=True):
        block.attention.norm_q.weight *= sharpness
    pipeline.save_pretrained(tmp_path / "dense")
    (tmp_path / "prompts.txt").write_text("a red fox\na lazy dog\n")
    options = ["--calibration-prompts", tmp_path / "prompts.txt", "--calibration-size", 224, "--steps", 1]
    quantize(tmp_path / "dense", tmp_path / "auto", "auto", *options, "--attention-budget", 1, device=device)
    bits = [layer["attention"]["bits"] for layer in layers_of(tmp_path / "auto").values() if "attention" in layer]
    assert bits == [16, 8]

    def blocks(side, *options):
        size = ["-W", side, "-H", side, "--steps", 1]
        request = small_image(tmp_path / "auto", "-o", tmp_path / "a.png", *size, *options, device=device)
        return linocut(*request)["eight_bit_attention_blocks"]

    assert [blocks(224), blocks(32), blocks(32, "--attention", 8)] == [1, 0, 2]


def test_a_model_for_small_pictures_keeps_16_bit_attention(tmp_path):
    assert quantize("demo", tmp_path / "a", "auto")["components"]["transformer"]["eight_bit_attention_blocks"] == 0


def test_a_scheme_for_the_encoder_leaves_the_transformer_as_stored(device, tmp_path):
    linocut("quantize", "-m", "demo", "-o", tmp_path / "a.safetensors", "--format", "comfy")
    quantize("demo", tmp_path / "fp8", "fp8")
    for stored, *model in [
        ("int8-rotated", "demo", "--transformer", tmp_path / "a.safetensors"),
        ("fp8", tmp_path / "fp8"),
    ]:
        report = linocut(*small_image(*model, "-o", tmp_path / "a.png", "--text-encoder-scheme", "auto", device=device))
        assert report["precision"]["transformer"] == stored and "int8" in report["precision"]["text_encoder"]


def test_auto_stays_closer_to_the_dense_images_than_fp8_even_with_8_bit_attention(device, tmp_path):
    def pixels(*options):
        for seed, caption in enumerate(CAPTIONS[::4]):
            request = ["-p", caption, "--seed", seed, "--device", device, "-o", tmp_path / "a.png"]
            linocut("generate", *request, "-m", *options)
            yield np.asarray(Image.open(tmp_path / "a.png"))

    quantize("demo", tmp_path / "auto", "auto", device=device)
    paths = (["demo"], ["demo", "--quantize", "fp8"], [tmp_path / "auto"], [tmp_path / "auto", "--attention", 8])
    dense, *others = (list(pixels(*options)) for options in paths)
    fp8, default, forced = (np.mean([psnr(*pair) for pair in zip(images, dense, strict=True)]) for images in others)
    print(f"FP8 {fp8:.1f} dB, auto {default:.1f} dB, auto with 8-bit attention {forced:.1f} dB")
    assert default > fp8 and forced > fp8


def test_patterns_choose_layers(tmp_path):
    options = ["--include", "transformer/layers.[01].*", "--exclude", "*.w3", "--pin", "*layers.3.*.to_v=fp8"]
    report = quantize("demo", tmp_path / "a", "int8", *options, "--pin", "text_encoder/*.o_proj=fp8-weight-only")
    quantized = {
        name: layer["scheme"] for name, layer in layers_of(tmp_path / "a").items() if layer["scheme"] != "none"
    }
    kept = ("attention.to_q", "attention.to_out.0", "feed_forward.w2")
    expected = {f"layers.{block}.{name}": "int8" for block in (0, 1) for name in kept}
    assert quantized == expected | {"layers.3.attention.to_q": "fp8"}
    assert report["components"]["text_encoder"]["precision"] == "bf16+fp8-weight-only"
    draw(tmp_path / "a", tmp_path / "a.png")
    assert_refused(["quantize", "-m", "demo", "-o", tmp_path / "b", "--exclude", "layers.0"], "matches no layer")
    assert_refused(["quantize", "-m", tmp_path / "a", "-o", tmp_path / "b"], "already quantized")
    assert_refused(small_image(tmp_path / "a", "--quantize", "fp8"), "already quantized")


def test_calibration_streams_what_does_not_fit_and_decides_the_same(device, tmp_path):
    quantize("demo", tmp_path / "whole", "auto", device=device)
    command = ["quantize", "-m", "demo", "-o", tmp_path / "streamed", "--device", device]
    assert_refused([*command, "--vram-limit", "3M"], "too little memory", "--calibration-size")
    result = run("linocut", *command, "--vram-limit", least_limit(command) + 4_000_000)
    assert result.returncode == 0 and "of the transformer are streamed" in result.stderr
    assert contents(tmp_path / "streamed") == contents(tmp_path / "whole")


def test_prompt_files_as_people_save_them(tmp_path):
    def calibrated(text):
        (tmp_path / "prompts.txt").write_bytes(text)
        shutil.rmtree(tmp_path / "a", ignore_errors=True)
        quantize("demo", tmp_path / "a", "auto", "--calibration-prompts", tmp_path / "prompts.txt")
        return contents(tmp_path / "a")

    clean = calibrated(b"a red circle\na blue square\n")
    assert calibrated(b"\xef\xbb\xbfa red circle \r\n\r\na blue square") == clean
    assert calibrated(b"a red circle\ra blue square\r") == clean
    assert calibrated(b"a pink circle\na blue square\n") != clean
    command = ["quantize", "-m", "demo", "-o", tmp_path / "b", "--calibration-prompts", tmp_path / "prompts.txt"]
    for text, cause in [(b"\n", "no prompts"), (b"one\n", "two prompts"), ("é\nb".encode("cp1252"), "UTF-8")]:
        (tmp_path / "prompts.txt").write_bytes(text)
        assert_refused(command, cause)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_zero_rows_and_tensors_stay_finite_and_faults_are_refused(folder_of, scheme, tmp_path):
    pipeline = random_models.load(folder_of("narrow"), torch.float32)
    block = pipeline.transformer.layers[0]
    block.attention.to_q.weight.data[3] = 0
    block.attention.to_k.weight.data[:, 16:32] = 0
    block.feed_forward.w3.weight.data[:] = 0
    pipeline.save_pretrained(tmp_path / "zeros")
    quantize(tmp_path / "zeros", tmp_path / "a", scheme, *QUICK)
    draw(tmp_path / "a", tmp_path / "a.png")
    block.attention.to_v.weight.data[5, 7] = torch.nan
    pipeline.save_pretrained(tmp_path / "nan")
    assert_refused(["quantize", "-m", tmp_path / "nan", "-o", tmp_path / "b", "--scheme", scheme, *QUICK], "not finite")


@pytest.mark.parametrize(
    "file, tensor",
    [
        ("transformer/diffusion_pytorch_model.safetensors", "layers.0.ffn_norm2.weight"),
        ("text_encoder/model.safetensors", "embed_tokens.weight"),
        ("text_encoder/model.safetensors", "layers.0.mlp.up_proj.weight"),
        ("vae/diffusion_pytorch_model.safetensors", "decoder.conv_out.weight"),
    ],
)
def test_no_tensor_is_sealed_with_a_nan(model, file, tensor, tmp_path):
    tensors = {name: values.clone() for name, values in load_file(model / file).items()}
    tensors[tensor].view(-1)[-2] = torch.nan
    save_file(tensors, model / file)
    assert_refused(["quantize", "-m", model, "-o", tmp_path / "a", "--scheme", "fp8"], tensor, "not finite")
    assert not (tmp_path / "a").exists()
