"""The VAEs' encoders, `-i` and `--mask`, held to diffusers by test_parity.py's rule."""

import json
import os
import re
import shlex
import shutil

import diffusers
import numpy as np
import pytest
import random_models
import torch
from checkpoints import tensors_of
from edit_models import picture
from foreign_files import original_kl_names
from PIL import Image
from programs import ROOT, assert_refused, draw, least_limit, linocut, small_image
from safetensors.torch import save_file
from stages import MOST_DB_LOST, MOST_ERROR, error, psnr

from linocut import Pipeline

pytestmark = pytest.mark.filterwarnings("ignore::linocut.Notice")
DTYPES = torch.float32, torch.bfloat16
PROMPT = "a red circle"


def mask_of(width, height, box):
    mask = Image.new("L", (width, height))
    mask.paste(255, box)
    return mask


def pixels_of(image, dtype):
    return (torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 127.5 - 1).to(dtype)


@torch.no_grad()
def mean_latent(vae, image):
    mean = vae.encode(pixels_of(image, vae.dtype)).latent_dist.mean
    if not hasattr(vae, "bn"):
        return (mean - vae.config.shift_factor) * vae.config.scaling_factor
    folded = torch.nn.functional.pixel_unshuffle(mean, 2)
    return (folded - vae.bn.running_mean[:, None, None]) / (vae.bn.running_var[:, None, None] + vae.bn.eps).sqrt()


def encoder_ratio(model, vae, image, device, **options):
    kind = diffusers.AutoencoderKLFlux2 if "moss" in str(model) else diffusers.AutoencoderKL
    exact, rounded = (mean_latent(kind.from_pretrained(vae, dtype=dtype), image) for dtype in DTYPES)
    found = torch.from_dlpack(Pipeline.from_pretrained(model, device=device, **options).encode_image(image))
    assert found.shape == exact.shape[1:]
    return error(found, exact) / error(rounded, exact)


@pytest.mark.parametrize("name", ["wide", "odd", "narrow", "moss-image-wide", "moss-image-odd"])
def test_encoder(folder_of, family_model, name, device):
    model = family_model(name) if "-" in name else folder_of(name)
    assert encoder_ratio(model, model / "vae", picture(80, 48), device) <= MOST_ERROR


@pytest.mark.parametrize("name", ["odd", "moss-image-wide"])
def test_the_original_names(folder_of, family_model, name, tmp_path):
    model = family_model(name) if "-" in name else folder_of(name)
    save_file(original_kl_names(tensors_of(model / "vae")), tmp_path / "ae.safetensors")
    pipelines = (Pipeline.from_pretrained(model, device="cpu", vae=vae) for vae in (tmp_path / "ae.safetensors", None))
    assert torch.equal(*(torch.from_dlpack(pipeline.encode_image(picture(32, 48))) for pipeline in pipelines))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small Z-Image round Stability AI's VAE."""
    if "LINOCUT_TRAINED_VAE" not in os.environ:
        pytest.skip("LINOCUT_TRAINED_VAE does not name a copy of stabilityai/sd-vae-ft-mse")
    pipeline = random_models.build(random_models.RECIPES["odd"])
    pipeline.vae = diffusers.AutoencoderKL.from_pretrained(os.environ["LINOCUT_TRAINED_VAE"], shift_factor=0.1)
    pipeline.save_pretrained(folder := tmp_path_factory.mktemp("trained"))
    return folder


def test_trained_weights(trained, device):
    from skimage.data import astronaut

    photo = Image.fromarray(astronaut()).crop((150, 40, 310, 200)).resize((80, 80))
    assert encoder_ratio(trained, trained / "vae", photo, device) <= MOST_ERROR

    @torch.no_grad()
    def round_trip(dtype):
        vae = diffusers.AutoencoderKL.from_pretrained(trained / "vae", dtype=dtype)
        decoded = vae.decode(vae.encode(pixels_of(photo, dtype)).latent_dist.mean).sample[0].float()
        return ((decoded.permute(1, 2, 0) + 1) * 127.5).round().clamp(0, 255)

    exact, rounded = map(round_trip, DTYPES)
    pipeline = Pipeline.from_pretrained(trained, device=device)
    found = pipeline.decode(pipeline.encode_image(photo))
    print(
        f"{psnr(found, exact):.1f} dB, {psnr(rounded, exact):.1f} in BF16, and {psnr(found, photo):.1f} from the photo"
    )
    assert psnr(found, exact) >= psnr(rounded, exact) - MOST_DB_LOST


def reference(model, dtype, source, mask, strength, steps, seed=5, noise_first=False):
    kind = diffusers.ZImageInpaintPipeline if mask else diffusers.ZImageImg2ImgPipeline
    pipeline = kind.from_pretrained(model, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    given = {"mask_image": mask} if mask else {}
    given |= {"strength": strength} if strength else {}
    # In FP32, since PyTorch 2.11's BF16 noise is another stream.
    generator, randn = torch.Generator().manual_seed(seed), torch.randn
    cells = source.width * source.height // pipeline.vae_scale_factor**2
    draws = [randn(pipeline.vae.config.latent_channels * cells, generator=generator) for _ in range(3)]
    draws[:2] = draws[1::-1] if noise_first else draws[:2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "randn", lambda shape, dtype, **_: draws.pop(0).view(shape).to(dtype))
        return np.asarray(
            pipeline(PROMPT, image=source, num_inference_steps=steps, guidance_scale=0, **given).images[0]
        )


def decibels_lost(model, device, masked, strength, steps, shift_mask=0, **mistakes):
    source, mask = picture(96, 64), mask_of(96, 64, (19, 11, 70, 50)) if masked else None
    theirs = mask and mask.transform(mask.size, Image.Transform.AFFINE, (1, 0, shift_mask, 0, 1, shift_mask))
    exact, rounded = (reference(model, dtype, source, theirs, strength, steps, **mistakes) for dtype in DTYPES)
    settings = {"strength": strength, "num_inference_steps": steps, "cfg": 1, "seed": 5}
    found = np.asarray(
        Pipeline.from_pretrained(model, device=device)(PROMPT, image=source, mask_image=mask, **settings).images[0]
    )
    # diffusers leaves the rest as it comes out of the VAE.
    inside = np.asarray(mask) > 0 if masked else slice(None)
    ours, usual = psnr(found[inside], exact[inside]), psnr(rounded[inside], exact[inside])
    print(f"{ours:.1f} dB, and {usual:.1f} dB for the reference in BF16")
    return usual - ours


@pytest.mark.parametrize(
    "name, masked, strength, steps",
    [
        ("wide", False, None, 10),
        ("odd", False, 1, 4),
        ("demo", False, 0.3, 8),
        ("wide", True, None, 4),
        ("odd", True, 0.7, 5),
    ],
)
def test_the_same_seed_gives_diffusers_picture(folder_of, name, masked, strength, steps, device):
    model = ROOT / "demo/model" if name == "demo" else folder_of(name)
    assert decibels_lost(model, device, masked, strength, steps) <= MOST_DB_LOST


@pytest.mark.parametrize("mistake", [{"noise_first": True}, {"shift_mask": 4}])
def test_the_rule_catches(folder_of, mistake):
    assert decibels_lost(folder_of("wide"), "cpu", True, None, 4, **mistake) > MOST_DB_LOST


def model_named(name, family_model, editing_model):
    return name if name == "demo" else editing_model(name) if name == "qwen-image" else family_model(name)


FAMILIES = ["demo", "qwen-image", "mage-flow-odd", "moss-image-wide"]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_weak_strength_gives_the_round_trip(family_model, editing_model, name, device):
    pipeline = Pipeline.from_pretrained(model_named(name, family_model, editing_model), device=device)
    source = picture(64, 96)
    found = pipeline(PROMPT, image=source, strength=0.5, sigmas=[1, 1e-4], cfg=1, seed=1).images[0]
    assert psnr(found, pipeline.decode(pipeline.encode_image(source))) > 38


@pytest.mark.parametrize("sampler", ["euler", "euler_ancestral", "heun", "dpmpp_2m"])
@pytest.mark.parametrize("name", FAMILIES[1:])
def test_kept_cells_end_as_the_sources(family_model, editing_model, name, sampler):
    pipeline = Pipeline.from_pretrained(model_named(name, family_model, editing_model), device="cpu")
    source, settings = picture(64, 96), {"sampler": sampler, "num_inference_steps": 3, "cfg": 2, "strength": 1}
    found = torch.from_dlpack(
        pipeline.sample(PROMPT, image=source, mask_image=mask_of(64, 96, (20, 30, 33, 34)), **settings)
    )
    moved = (found - torch.from_dlpack(pipeline.encode_image(source))).abs().amax(0) > 1e-4
    assert moved.nonzero().tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]


@pytest.mark.parametrize("name", ["demo", "qwen-image", "moss-image-wide"])
def test_strips_leave_no_seam(family_model, editing_model, name, device, tmp_path):
    picture(64, 608).save(tmp_path / "source.png")
    options = "-i", tmp_path / "source.png", "-W", 64, "-H", 608, "--strength", 0.5, "-o", tmp_path / "a.png"
    command = small_image(model_named(name, family_model, editing_model), *options, "--shift", 0.01, device=device)
    linocut(*command)
    whole = np.asarray(Image.open(tmp_path / "a.png"))
    assert linocut(*command, "--vram-limit", least_limit(command))["images"][0]["strips"] > 1
    by_row = [psnr(ours, exact) for ours, exact in zip(np.asarray(Image.open(tmp_path / "a.png")), whole, strict=True)]
    print(f"{np.median(by_row):.1f} dB, and {min(by_row):.1f} in the worst row")
    assert min(by_row) > min(np.median(by_row), 60) - 6 and np.median(by_row) > 38


@pytest.fixture(scope="module")
def demo():
    return Pipeline.from_pretrained("demo", device="cpu")


@pytest.mark.parametrize("size, mode, fade", [((101, 75), "RGB", 8), ((101, 75), "RGBA", 8), ((900, 500), "RGB", 57)])
def test_kept_pixels_are_the_sources(demo, size, mode, fade):
    source = picture(*size, mode)
    found = demo(
        PROMPT, image=source, mask_image=mask_of(*size, (0, 0, size[0] // 3, size[1])), num_inference_steps=2
    ).images[0]
    changed = (np.asarray(found) != np.asarray(source)).any(2)
    assert changed[:, : size[0] // 3].mean() > 0.99 and not changed[:, size[0] // 3 + fade :].any()


def test_a_size_between_multiples_is_not_stretched(demo):
    source, settings = picture(101, 75), {"seed": 1, "num_inference_steps": 2}
    padded = Image.fromarray(np.pad(np.asarray(source), [(0, 5), (0, 11), (0, 0)], "edge"))
    assert (
        demo(PROMPT, image=source, **settings).images[0].tobytes()
        == demo(PROMPT, image=padded, **settings).images[0].crop((0, 0, 101, 75)).tobytes()
    )


@pytest.mark.parametrize(
    "given, size, box",
    [
        ({"width": 96}, (96, 64), None),
        ({"height": 160}, (240, 160), None),
        ({"size": "64x64"}, (64, 64), (20, 0, 100, 80)),
    ],
)
def test_a_given_size_resizes_the_source(demo, given, size, box):
    source, settings = picture(120, 80), {"seed": 1, "num_inference_steps": 2}
    found = demo(PROMPT, image=source, **given, **settings).images[0]
    resized = source.crop(box).resize(size, Image.Resampling.LANCZOS)
    assert found.tobytes() == demo(PROMPT, image=resized, width=size[0], height=size[1], **settings).images[0].tobytes()


def test_masks_as_people_save_them(demo):
    source, plain = picture(64, 64), mask_of(64, 64, (10, 10, 40, 30))
    strokes, hole = Image.new("RGBA", plain.size, "white"), source.copy()
    strokes.putalpha(plain)
    hole.putalpha(plain.point(lambda level: 255 - level))
    masks = plain, plain.convert("1"), plain.convert("RGB"), strokes, hole
    assert (
        len({demo(PROMPT, image=source, mask_image=mask, seed=1, num_inference_steps=2).png() for mask in masks}) == 1
    )


def test_what_is_refused(tmp_path):
    source, black, wide = (tmp_path / f"{name}.png" for name in ("source", "black", "wide"))
    picture(32, 48).save(source)
    Image.new("L", (32, 48)).save(black)
    Image.new("L", (1000, 20), 255).save(wide)
    before = source.read_bytes()
    for options, *words in [
        (["--mask", black], "needs a picture", "-i"),
        (["--strength", 0.5], "needs a picture", "-i"),
        (["-i", source, "--strength", 0], "strength of 0"),
        (["-i", source, "--strength", 1.5], "strength of 1.5"),
        (["-i", source, "--mask", black], black, "nothing to repaint"),
        (["-i", source, "--mask", wide], wide, "1000x20", "32x48"),
        (["-i", wide], wide, "32 times"),
        (["-i", tmp_path / "none.png"], "none.png", "cannot open"),
        (["-i", source, "-o", source], "is the input"),
        (["-i", source, "--preview", source], "is the input"),
    ]:
        assert_refused(small_image("demo", *options), *words, cwd=tmp_path)
    assert source.read_bytes() == before and not (tmp_path / "out.png").exists()


def test_format_1_names_what_will_take_pictures(folder_of, tmp_path):
    picture(32, 48).save(tmp_path / "a.png")
    old = ROOT / "tests/data/format-1"
    assert_refused(small_image(old, "-i", tmp_path / "a.png"), "has no VAE encoder", "--vae", "linocut quantize -m")
    config = json.loads((old / "vae/config.json").read_text())
    random_models.randomized(diffusers.AutoencoderKL.from_config(config), torch.float32).save_pretrained(
        tmp_path / "vae"
    )
    draw(old, tmp_path / "b.png", "-i", tmp_path / "a.png", "--vae", tmp_path / "vae")


def test_a_batch_follows_its_pictures_contents(tmp_path):
    picture(32, 48).save(tmp_path / "a.png")
    mask_of(32, 48, (0, 0, 20, 20)).save(tmp_path / "mask.png")
    lines = [{"prompt": "a red fox", "image": "a.png"}, {"prompt": "a red fox", "image": "a.png", "mask": "mask.png"}]
    (tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, lines)))

    def batch():
        return linocut(
            "generate",
            "-m",
            "demo",
            "--prompts",
            "list.jsonl",
            "--steps",
            2,
            "--seed",
            5,
            "--device",
            "cpu",
            cwd=tmp_path,
        )["files"]

    assert (tmp_path / batch()[1]).read_bytes() == draw(
        "demo", tmp_path / "b.png", "-i", "a.png", "--mask", "mask.png", cwd=tmp_path
    )
    assert batch() == []
    mask_of(32, 48, (0, 0, 30, 30)).save(tmp_path / "mask.png")
    assert len(batch()) == 1


def test_the_readmes_example(tmp_path):
    (command,) = re.findall(r"^\S+ (generate .*--mask (?:.*\\\n)*.*)$", (ROOT / "README.md").read_text(), re.MULTILINE)
    arguments = shlex.split(command.replace("\\\n", " "))
    shutil.copytree(ROOT / "docs/editing", tmp_path / "docs/editing")
    (file,) = linocut(*arguments, "--device", "cpu", cwd=tmp_path)["files"]
    source, mask, shown = (
        np.asarray(Image.open(ROOT / f"docs/editing/{name}.png")) for name in ("source", "mask", "result")
    )
    found, red = np.asarray(Image.open(tmp_path / file)), source[..., 0] > 2 * source[..., 1].astype(int)
    assert red.sum() > 500 and mask[red].all() and (found[red].argmax(1) == 1).mean() > 0.9
    assert (found[72:] == source[72:]).all() and psnr(found, shown) > 40
