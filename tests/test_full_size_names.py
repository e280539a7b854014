"""The tensors of the full-size Qwen-Image 2.1, Mage-Flow and MOSS-Image, in files that have a header and a hole."""

import json
import math
import re

import pytest
from programs import assert_refused, linocut
from reference_models import DTYPES, describe, save, tensor_list

# The transformer's tensors and parameters, and the parameters of the language model.
PUBLISHED = {
    "qwen-image": (297, 7_115_124_736, 7_568_405_504),
    "mage-flow": (397, 4_115_745_408, 4_022_468_096),
    "moss-image": (463, 5_082_308_608, 7_936_684_544),
}
# What cannot change an image, so that linocut leaves it in the file.
UNUSED = {
    "qwen-image": r"language_model\.norm\.",
    "mage-flow": r"transformer_blocks\.11\.(attn\.to_add_out|txt_mlp)\.",
    "moss-image": r"rope\.bands",
}


def shapes_of(family, component):
    (weights,) = [files for stem, files in describe(f"{family}-full")["weights"].items() if stem.startswith(component)]
    return {name: shape for name, (_, shape) in tensor_list(weights).items()}


def count(shapes, holding="", without=r"rope\.bands"):
    return sum(math.prod(shape) for name, shape in shapes.items() if holding in name and not re.search(without, name))


def write_header(tensors, path):
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * DTYPES[dtype].itemsize
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(end - 1, 1)
        file.write(b"\1")  # or it would be an unfinished download


@pytest.mark.parametrize("family", PUBLISHED)
def test_the_lists_add_up(family):
    transformer, encoder = shapes_of(family, "transformer"), shapes_of(family, "text_encoder")
    assert (len(transformer), count(transformer), count(encoder, "language_model.")) == PUBLISHED[family]


def test_the_other_published_figures():
    encoder, vae = shapes_of("qwen-image", "text_encoder"), shapes_of("qwen-image", "vae")
    assert (len(encoder), len(vae), round(count(vae) / 1e6, 1)) == (750, 238, 337.7)


@pytest.mark.parametrize("family", PUBLISHED)
def test_linocut_expects_these_tensors(family, tmp_path):
    report = linocut("inspect", save(f"{family}-full", tmp_path, write_header))
    assert report["picture_parts"] == ["vae_encoder", "vision_tower"][: 2 if family == "qwen-image" else 1]
    components = report["components"]
    for component, holding in ("transformer", ""), ("text_encoder", "language_model."):
        assert components[component]["parameters"] == count(shapes_of(family, component), holding, UNUSED[family])


@pytest.mark.parametrize(
    "family, name",
    [
        ("qwen-image", "transformer_blocks.31.img_mlp.out.weight"),
        ("qwen-image", "decoder.up_blocks.3.upsampler.resample.1.weight"),
        ("mage-flow", "transformer_blocks.11.attn.add_k_proj.bias"),
        ("mage-flow", "blocks.20.conv2.weight"),
        ("moss-image", "layers.41.proj.ffn_up_gate.weight"),
        ("moss-image", "layers.30.linear_attn.A_log"),
    ],
)
def test_another_shape_is_refused(family, name, tmp_path):
    def write_one_wrong(tensors, path):
        for stored, (dtype, shape) in tensors.items():
            if stored.endswith(name):
                tensors[stored] = dtype, [shape[0] + 1, *shape[1:]]
        write_header(tensors, path)

    assert_refused(["inspect", save(f"{family}-full", tmp_path, write_one_wrong)], name)
