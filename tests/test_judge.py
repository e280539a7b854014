"""The judge passes the scenes that the demo model learns from, and fails every kind of mistake."""

import numpy as np
import pytest
import torch
from judge import CAPTIONS, fault
from PIL import Image, ImageFilter

# isort: split
# The judge puts demo/ on the path.
from scenes import ARRANGEMENTS, EXAMPLES, HELD_OUT, PALETTE, SHAPES, TRAINING, Scene, describe, parse, render


def draw(scenes):
    torch.manual_seed(0)
    return (render(describe(scenes)) * 255).round().byte().permute(0, 2, 3, 1).numpy()


def blurred(picture):
    return Image.fromarray(picture).filter(ImageFilter.GaussianBlur(1))


def noisy(picture):
    return (picture + np.random.default_rng(0).normal(0, 5, picture.shape)).clip(0, 255)


def mistakes(scene):
    """Every scene one word away, and those with a shape more, a shape less or the colours swapped."""
    things = scene.things
    for index, (colour, shape) in enumerate(things):
        for thing in [(other, shape) for other in PALETTE] + [(colour, other) for other in SHAPES]:
            yield scene._replace(things=(*things[:index], thing, *things[index + 1 :]))
    yield from (scene._replace(background=colour) for colour in PALETTE)
    if scene.arrangement:
        yield from (scene._replace(arrangement=arrangement) for arrangement in ARRANGEMENTS)
        yield scene._replace(things=((things[1][0], things[0][1]), (things[0][0], things[1][1])))
        yield from (Scene((thing,), "", scene.background) for thing in things)
    else:
        yield Scene(things * 2, "above", scene.background)


def test_training_sees_no_held_out_scene():
    training = set(TRAINING)
    assert len(set(CAPTIONS)) == 50
    assert [parse(caption) for caption in CAPTIONS] == HELD_OUT
    assert not any(scene in training or scene.reworded in training for scene in HELD_OUT)
    assert all(parse(caption) in training for caption in EXAMPLES)


@pytest.mark.parametrize("spoil", [np.asarray, blurred, noisy])
def test_accepts_rendered_scenes(spoil):
    every_contrast = [scene for scene in TRAINING if not scene.arrangement][::3]
    scenes = HELD_OUT + every_contrast
    faults = {scene.caption: fault(spoil(x), scene.caption) for scene, x in zip(scenes, draw(scenes), strict=True)}
    assert {caption: why for caption, why in faults.items() if why} == {}


@pytest.mark.parametrize("caption", [*EXAMPLES, "an orange triangle left of a pink diamond on a white background"])
def test_rejects_mistakes(caption):
    wrong = [scene for scene in mistakes(parse(caption)) if scene.caption != caption]
    assert [scene.caption for scene, x in zip(wrong, draw(wrong), strict=True) if not fault(x, caption)] == []


def test_rejects_noise_and_blanks():
    caption = EXAMPLES[0]
    noise = np.random.default_rng(0).integers(0, 256, (128, 128, 3))
    picture = draw([parse(caption)])[0]
    is_red = picture[..., :1] > 150
    for wrong in (noise, np.where(is_red, noise, picture), np.full_like(picture, PALETTE["blue"])):
        assert fault(wrong, caption)
