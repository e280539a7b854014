"""A full-size ComfyUI folder whose weights have the published large activations, used by one file's name.

Needs a card of 80 GB, and LINOCUT_FULL_SIZE naming a folder with 55 GB free.
"""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import random_models
import torch
from comfy_folder import ComfyFolder, write_vocabulary
from foreign_files import original_kl_names, stacked
from hostile import add_massive_channel, make_transformer_hostile
from PIL import Image
from programs import linocut
from random_models import FULL_SIZE, PROMPT
from stages import error, linocut_stages, make_inputs, psnr, reference_encoding, reference_velocity

pytestmark = pytest.mark.skipif("LINOCUT_FULL_SIZE" not in os.environ, reason="LINOCUT_FULL_SIZE is not set")
SIDE = 1024


def as_bytes(*fields):
    return torch.cat([field.flatten(1).contiguous().view(torch.uint8) for field in fields], 1)


def packed(codes, bits):
    """Those along the last dimension but one share a byte, the first lowest."""
    shifts = bits * torch.arange(codes.shape[-2], device=codes.device)
    return (codes.long() << shifts[:, None]).sum(-2).to(torch.uint8)


def signed_peak(groups):
    return groups.gather(-1, groups.abs().argmax(-1, keepdim=True))


def in_steps(values, step, least, most):
    return (values / step).nan_to_num().round().clamp(least, most).long() - least


def q4_1(weight):
    """Zero is one of its levels, so that the small weights of a large channel stay small."""
    blocks = weight.float().view(-1, 32)
    step = (signed_peak(blocks) / -8).half()
    return as_bytes(step, -8 * step, packed(in_steps(blocks, step, -8, 7).view(-1, 2, 16), 4))


def q3_k(weight):
    groups = weight.float().view(-1, 16, 16)
    steps = signed_peak(groups)[..., 0] / -4
    unit = (signed_peak(steps) / -32).half()
    scales = in_steps(steps, unit, -32, 31)
    codes = in_steps(groups, (unit.float() * (scales - 32))[..., None], -4, 3)
    high, low = packed(codes.view(-1, 8, 32) >> 2, 1), packed(codes.view(-1, 2, 4, 32) & 3, 2)
    return as_bytes(high, low, packed(scales.view(-1, 2, 8) & 15, 4), packed(scales.view(-1, 4, 4) >> 4, 2), unit)


def write_gguf(tensors, path):
    """gguf cannot encode Q3_K, so it only checks the blocks."""
    import gguf

    writer = gguf.GGUFWriter(path, "lumina2")
    for name, tensor in tensors.items():
        if tensor.ndim != 2 or not (".attention." in name or ".feed_forward." in name):
            writer.add_tensor(name, tensor.float().cpu().numpy())
            continue
        kind, encode = ("Q4_1", q4_1) if name.endswith(("w2.weight", "out.weight")) else ("Q3_K", q3_k)
        blocks, kind = encode(tensor).view(len(tensor), -1).cpu().numpy(), gguf.GGMLQuantizationType[kind]
        assert error(torch.tensor(gguf.dequantize(blocks[:8], kind)), tensor[:8]) < 0.2
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def statistics(transformer, inputs):
    """By kind of layer: the median token's largest input over its root mean square, and the largest output."""
    kinds = ("attention.to_q", "attention.to_out.0", "feed_forward.w1", "feed_forward.w2")
    crests, largest = {kind: [] for kind in kinds}, dict.fromkeys(kinds, 0)

    def watch(block, kind):
        def hook(_, given, made):
            x = given[0].flatten(0, -2).float()
            crests[kind].append(x.abs().amax(1) / x.square().mean(1).sqrt())
            largest[kind] = max(largest[kind], made.abs().max().item())

        return block.get_submodule(kind).register_forward_hook(hook)

    hooks = [watch(block, kind) for block in transformer.layers for kind in kinds]
    velocity = reference_velocity(transformer, inputs)
    for hook in hooks:
        hook.remove()
    return velocity, [torch.cat(found).median().item() for found in crests.values()], largest


@pytest.fixture(scope="module")
def held(cuda):
    comfy = ComfyFolder(Path(os.environ["LINOCUT_FULL_SIZE"]) / "ComfyUI")
    files = comfy.paths("z-image")
    with torch.device(cuda):
        pipeline = random_models.build(FULL_SIZE, tokenizer=random_models.real_tokenizer())
    add_massive_channel(pipeline, writer=6, canceller=33)
    comfy.add(files.text_encoder, pipeline.text_encoder.model.state_dict(prefix="model."))
    comfy.add(files.vae, original_kl_names(pipeline.vae.state_dict()))
    write_vocabulary(json.loads(pipeline.tokenizer.backend_tokenizer.to_str()), files.tokenizer)
    gaussian = comfy.add(
        "diffusion_models/plain/zImageTurbo_v10.safetensors", stacked(pipeline.transformer.state_dict())
    )

    inputs = make_inputs(pipeline, 26, SIDE // 8, SIDE // 8)
    rounded = reference_velocity(pipeline.transformer, inputs)
    exact = reference_velocity(pipeline.transformer.float(), inputs)
    make_transformer_hostile("z-image", pipeline.transformer.state_dict())
    same, crests, largest = statistics(pipeline.transformer, inputs)
    tensors = stacked(pipeline.transformer.to(torch.bfloat16).state_dict())
    comfy.add(files.transformer, tensors)
    write_gguf(tensors, comfy.models / "unet/z-image-turbo-Q3_K_M.gguf")
    encodings = [reference_encoding(pipeline, PROMPT)]
    pipeline.text_encoder.float()
    encodings.append(reference_encoding(pipeline, PROMPT))
    del pipeline, tensors
    torch.cuda.empty_cache()
    return SimpleNamespace(
        gaussian=gaussian,
        hostile=files.transformer,
        gguf=comfy.models / "unet/z-image-turbo-Q3_K_M.gguf",
        inputs=inputs,
        exact=exact,
        bf16_error=error(rounded, exact),
        change=error(same, exact),
        crests=crests,
        largest=largest,
        encodings=encodings,
    )


def stages(model, held, device="cuda"):
    return linocut_stages(model, device, PROMPT, held.inputs, held.hostile.parents[3])


@pytest.fixture
def output(held):
    folder = held.hostile.parents[3] / "output"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


def quantize(model, output, *options):
    report = linocut("quantize", "-m", model, "-o", output, "--device", "cuda", *options)
    transformer = report["components"]["transformer"]
    print(output.name, report["seconds"], transformer["large_parameters"], transformer["eight_bit_attention_blocks"])
    return output


def verify(model, against):
    report = linocut("verify", model, "--against", against, "--device", "cuda", "-p", PROMPT, "-W", SIDE, "-H", SIDE)
    print(report["checks"], report["images"])
    assert report["passed"]


def generate(model, path, *options):
    print(linocut("generate", "-m", model, "-p", PROMPT, "--seed", 1, "--device", "cuda", "-o", path, *options))
    image = Image.open(path)
    assert image.size == (1024, 1024) and image.entropy() > 7
    return image


@pytest.fixture(scope="module")
def limit(held):
    checkpoint = quantize(held.gaussian, held.hostile.parents[3] / "gaussian-auto", "--force")
    usual = error(stages(checkpoint, held)["velocity"], held.exact)
    print(f"auto on Gaussian weights: {usual:.4f}")
    return 1.5 * usual


def test_the_profile_is_the_published_one(held):
    print(held.change, held.crests, held.largest)
    assert held.change < 1e-3
    *others, down = held.crests
    assert down**2 / 10240 > 0.9 and all(40 < crest < 60 for crest in others)
    assert held.largest["attention.to_q"] > 1e6


@pytest.mark.parametrize("device", ["cuda", "cuda-portable"])
def test_dense_is_as_close_as_bf16(held, device):
    found, (rounded, exact) = stages(held.hostile, held, device), held.encodings
    errors = error(found["velocity"], held.exact), error(found["encoded"], exact)
    print(errors, held.bf16_error, error(rounded, exact))
    assert errors[0] <= 1.2 * held.bf16_error and errors[1] <= 1.5 * error(rounded, exact)


@pytest.mark.parametrize("kind", ["auto", "int8", "comfy"])
def test_8_bits_cost_what_they_cost_on_gaussian_weights(held, limit, kind, output):
    if kind == "comfy":
        model = quantize(held.hostile, held.hostile.with_name("z_image_turbo_int8.safetensors"), "--format", kind)
    else:
        model = quantize(held.hostile, output / kind, "--scheme", kind)
    found = error(stages(model, held)["velocity"], held.exact)
    print(f"{kind}: {found:.4f}")
    verify(model, held.hostile)
    if kind == "comfy":
        model.unlink()
    assert found <= limit


def test_quantizing_while_loading_has_no_peak_of_its_own(held, output):
    dense = generate(held.hostile, output / "dense.png")
    decibels = psnr(generate(held.hostile, output / "int8.png", "--quantize", "int8"), dense)
    print(decibels)
    assert decibels > 40
    report = linocut("bench", "-m", held.hostile, "--scheme", "int8", "--device", "cuda", "--runs", 1)
    assert report["load_peak_gb"] - report["idle_gb"] < report["weights_gb"] + 0.5


def test_a_mixed_gguf(held, output):
    generate(held.gguf, output / "a.png")
    verify(held.gguf, held.hostile)
    verify(quantize(held.gguf, output / "auto"), held.gguf)
