"""Judges a picture of the demo model against its caption, from the pixels alone."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "demo"))
from scenes import ARRANGEMENTS, HELD_OUT, PALETTE, parse  # noqa: E402

CAPTIONS = [scene.caption for scene in HELD_OUT]
NAMES = list(PALETTE)
COLOURS = np.array(list(PALETTE.values()), np.float32)
# Each colour in shadow, plain and in the light.
SHADES = np.stack(
    [COLOURS * dark for dark in (0.72, 0.8, 0.9, 1)] + [COLOURS + (255 - COLOURS) * light for light in (0.1, 0.2)], 1
)
# Shapes of area 1 about their centroids; y points down.
TEMPLATES = {
    "circle": lambda x, y: np.hypot(x, y) < np.pi**-0.5,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.5,
    "triangle": lambda x, y: np.maximum(y, 0.866 * abs(x) - 0.5 * y) < 27**-0.25,
    "diamond": lambda x, y: abs(x) + abs(y) < 0.5**0.5,
}
SMALLEST = 0.004  # of the picture; a smaller blob is a speck


class Thing(NamedTuple):
    colour: str
    shape: str
    centre: np.ndarray  # x and y in [0, 1]


def blobs(mask):
    """The connected parts of a mask."""
    left = set(map(tuple, np.argwhere(mask).tolist()))
    while left:
        found = [left.pop()]
        for y, x in found:
            neighbours = left & {(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)}
            left -= neighbours
            found += neighbours
        if len(found) >= SMALLEST * mask.size:
            blob = np.zeros_like(mask)
            blob[tuple(np.transpose(found))] = True
            yield blob


def identify(blob, labels):
    rows, columns = np.indices(blob.shape)
    y, x, side = rows[blob].mean(), columns[blob].mean(), blob.sum() ** 0.5
    overlaps = {}
    for name, inside in TEMPLATES.items():
        template = inside((columns - x) / side, (rows - y) / side)
        overlaps[name] = (template & blob).sum() / (template | blob).sum()
    shape = max(overlaps, key=overlaps.get)
    # An edge blends two colours, often into a third.
    core = np.all([np.roll(blob, shift, axis) for shift in (-2, 0, 2) for axis in (0, 1)], axis=0)
    votes = np.bincount(labels[core], minlength=len(NAMES))
    return Thing(
        NAMES[votes.argmax()] if votes.max() > 0.9 * votes.sum() else "mottled",
        shape if overlaps[shape] > 0.87 else "blob",
        np.array([x, y]) / blob.shape[::-1],
    )


def fault(picture, caption):
    """What is wrong with an RGB picture (a PIL image or bytes [height, width, 3]), or None if it fits the caption."""
    scene = parse(caption)
    pixels = np.asarray(picture, np.float32)
    shades = SHADES.reshape(-1, 3)
    distances = (shades**2).sum(1) - 2 * pixels @ shades.T  # squared, less the pixel's own square
    labels = distances.argmin(2) // SHADES.shape[1]
    if np.mean(distances.min(2) + (pixels**2).sum(2) > 40**2) > 0.1:
        return "the colours are not the palette's"
    background = NAMES.index(scene.background)
    if np.mean(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]) == background) < 0.95:
        return f"the background is not {scene.background}"
    things = [identify(blob, labels) for blob in blobs(labels != background)]
    if len(things) != len(scene.things):
        return f"the number of shapes is {len(things)}"
    if scene.arrangement:
        direction = np.array(ARRANGEMENTS[scene.arrangement])
        things.sort(key=lambda thing: -thing.centre @ direction)
        offset = things[0].centre - things[1].centre
        if offset @ direction < 0.8 * np.linalg.norm(offset):
            return f"neither shape is {scene.arrangement} the other"
    if tuple(thing[:2] for thing in things) != scene.things:
        return "it shows " + f" {scene.arrangement} ".join(f"{thing.colour} {thing.shape}" for thing in things)
    return None
