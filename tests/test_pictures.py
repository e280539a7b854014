"""Reading and resizing pictures, held to Pillow."""

import io
import random
import struct
import zlib

import numpy as np
import png
import pytest
from edit_models import picture
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from programs import assert_refused, draw, small_image

from linocut import Error, Pipeline

pytestmark = pytest.mark.filterwarnings("ignore::linocut.Notice")


@pytest.fixture(scope="module")
def read():
    """What the engine makes of a picture, as RGBA: under a mask, all but a corner comes back."""
    pipeline = Pipeline.from_pretrained("demo", device="cpu")

    def read(file, shape, **size):
        mask = Image.new("L", shape)
        mask.paste(255, (0, 0, shape[0] // 8, shape[1] // 8))
        image = pipeline("a", image=file, mask_image=mask, num_inference_steps=1, **size).images[0]
        return rest_of(image)

    return read


def rest_of(image):
    pixels = np.array(image.convert("RGBA"), int)
    pixels[: image.height // 8 + 12, : image.width // 8 + 12] = 0
    return pixels


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112], tags[0x010F] = orientation, "Secret Camera"
    tags.get_ifd(0x8825)[2] = (52.0, 31.0, 7.0)
    return tags


@pytest.mark.parametrize(
    "kind, mode, options",
    [("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [("PNG", "P", {"transparency": 3}), ("JPEG", "RGB", {"progressive": True}), ("JPEG", "RGB", {"subsampling": 0})]
    + [("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")]
    + [("WEBP", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (True, False)]
    + [
        (kind, "RGB", {"exif": exif(code)})
        for kind in ("JPEG", "PNG", "WEBP")
        for code in (range(9) if kind == "JPEG" else [6])
    ],
)
def test_files(read, kind, mode, options):
    file = saved(picture(90, 70, "RGBA" if "A" in mode else "RGB").convert(mode), kind, **options)
    opened = Image.open(io.BytesIO(file))
    upright = ImageOps.exif_transpose(opened)
    for given in (file, opened):
        assert np.array_equal(read(given, upright.size), rest_of(upright))


@pytest.mark.parametrize("planes", [1, 3])
def test_sixteen_bits(read, planes):
    levels, file = np.random.RandomState(0).randint(0, 65536, (70, 90, planes)), io.BytesIO()
    png.Writer(90, 70, greyscale=planes == 1, bitdepth=16, interlace=True).write(file, levels.reshape(70, -1).tolist())
    for given in (file.getvalue(), Image.open(io.BytesIO(file.getvalue()))):
        assert np.array_equal(read(given, (90, 70)), rest_of(Image.fromarray((levels >> 8).astype(np.uint8).squeeze())))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_profiles(read, kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"gXYZ", b"rXYZ").replace(b"tXYZ", b"gXYZ")
    for profile in (srgb, b"no profile" * 20, swapped):
        file = saved(picture(90, 70), kind, icc_profile=profile)
        exact = Image.open(io.BytesIO(file))
        if profile is swapped:
            exact = ImageCms.profileToProfile(exact, io.BytesIO(profile), io.BytesIO(srgb))
        assert np.abs(read(file, (90, 70)) - rest_of(exact)).max() <= (profile is swapped)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("before, after", [((90, 70), (128, 100)), ((1001, 703), (100, 70)), ((100, 70), (101, 70))])
def test_resizing(read, mode, before, after):
    source = picture(*before, mode)
    found = read(source, before, width=after[0], height=after[1])
    assert np.array_equal(found, rest_of(source.resize(after, Image.Resampling.LANCZOS)))


def test_no_metadata_reaches_the_output(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("parameters", "Secret prompt")
    picture(32, 48).save(tmp_path / "Secret.png", exif=exif(1), pnginfo=text)
    Image.new("L", (32, 48), 255).save(tmp_path / "Secret mask.png")
    output = draw("demo", tmp_path / "a.png", "-i", tmp_path / "Secret.png", "--mask", tmp_path / "Secret mask.png")
    assert b"Secret" not in output and list(Image.open(tmp_path / "a.png").info) == ["parameters"]


def test_bad_files_are_named(tmp_path):
    source = picture(90, 70)
    header = b"IHDR" + struct.pack(">IIBBBBB", 40000, 30000, 8, 2, 0, 0, 0)
    jpeg = saved(source, "JPEG")
    frame = jpeg.index(b"\xff\xc0") + 5
    for content, *words in [
        (b"", "not a PNG, JPEG or WebP"),
        (saved(source, "GIF"), "not a PNG, JPEG or WebP", "Convert"),
        (saved(source, "WEBP", save_all=True, append_images=[source.rotate(90)]), "animation"),
        *((saved(source, kind)[:-900], "cannot be read as a " + kind) for kind in ("PNG", "JPEG", "WebP")),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + zlib.crc32(header).to_bytes(4, "big"), "40000x30000", "at most"),
        (jpeg[:frame] + struct.pack(">HH", 30000, 40000) + jpeg[frame + 4 :], "40000x30000", "at most"),
    ]:
        (tmp_path / "photo").write_bytes(content)
        assert_refused(small_image("demo", "-i", tmp_path / "photo"), tmp_path / "photo", *words)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_damage_is_an_error_or_a_picture(kind):
    pipeline, chance, refused = Pipeline.from_pretrained("demo", device="cpu"), random.Random(1), 0
    sound = saved(picture(16, 16), kind, exif=exif(6))
    for _ in range(300):
        file = bytearray(sound)
        for _ in range(3):
            file[chance.randrange(len(file))] = chance.randrange(256)
        try:
            assert np.isfinite(np.from_dlpack(pipeline.encode_image(bytes(file)))).all()
        except Error:
            refused += 1
    assert refused > 0
