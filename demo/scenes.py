"""The scenes that the demo model draws: their captions, the held-out split and a batched renderer."""

import hashlib
import itertools
import re
from typing import NamedTuple

import torch
from torch import Tensor

SIZE = 128
PALETTE = {
    "red": (224, 54, 62),
    "orange": (247, 138, 40),
    "yellow": (250, 214, 76),
    "green": (58, 174, 108),
    "blue": (52, 122, 222),
    "purple": (134, 76, 194),
    "pink": (248, 148, 190),
    "white": (240, 240, 234),
    "black": (38, 41, 52),
}
SHAPES = ("circle", "square", "triangle", "diamond")
# The direction from the second shape to the first; y points down.
ARRANGEMENTS = {"above": (0, -1), "below": (0, 1), "left of": (-1, 0), "right of": (1, 0)}
OPPOSITE = {"above": "below", "below": "above", "left of": "right of", "right of": "left of"}
EXAMPLES = ("a red circle on a blue background", "a red circle above a blue square on a yellow background")


class Scene(NamedTuple):
    things: tuple[tuple[str, str], ...]  # colour and shape
    arrangement: str  # empty for one shape
    background: str

    @property
    def caption(self) -> str:
        things = f" {self.arrangement} ".join(f"a {colour} {shape}" for colour, shape in self.things)
        return f"{things} on a {self.background} background".replace("a orange", "an orange")

    @property
    def reworded(self) -> "Scene":
        """The same picture, with the other shape named first."""
        return Scene(self.things[::-1], OPPOSITE.get(self.arrangement, ""), self.background)


def parse(caption: str) -> Scene:
    colour = f"an? ({'|'.join(PALETTE)})"
    thing = f"{colour} ({'|'.join(SHAPES)})"
    match = re.fullmatch(f"{thing}(?: ({'|'.join(ARRANGEMENTS)}) {thing})? on {colour} background", caption)
    if not match:
        raise ValueError(f"not the caption of a scene: {caption!r}")
    things = ((match[1], match[2]), (match[4], match[5]))
    return Scene(things if match[3] else things[:1], match[3] or "", match[6])


def split() -> tuple[list[Scene], list[Scene]]:
    """The training scenes and 50 others, which training sees in neither wording."""
    singles, pairs = [], []
    for background in PALETTE:
        things = [(colour, shape) for colour in PALETTE if colour != background for shape in SHAPES]
        singles += [Scene((thing,), "", background) for thing in things]
        pairs += [Scene((a, b), how, background) for a, b, how in itertools.product(things, things, ARRANGEMENTS)]

    def pick(scenes: list[Scene], count: int) -> list[Scene]:
        return sorted(scenes, key=lambda scene: hashlib.sha256(scene.caption.encode()).digest())[:count]

    held_out = pick(singles, 10) + pick(pairs, 40)
    unseen = {*held_out, *(scene.reworded for scene in held_out)}
    return [scene for scene in singles + pairs if scene not in unseen], held_out


TRAINING, HELD_OUT = split()


def describe(scenes: list[Scene]) -> Tensor:
    """What `render` takes: [scene, shape, (colour, background, shape index, x, y, radius)]."""

    def row(scene: Scene, index: int) -> list[float]:
        colour, shape = scene.things[index % len(scene.things)]
        x, y = ARRANGEMENTS.get(scene.arrangement, (0, 0))
        offset, radius = ((0.46, 0.29), (-0.46, 0.29))[index] if scene.arrangement else (0, (0.48, 0)[index])
        colours = [value / 255 for value in PALETTE[colour] + PALETTE[scene.background]]
        return [*colours, SHAPES.index(shape), x * offset, y * offset, radius]

    return torch.tensor([[row(scene, 0), row(scene, 1)] for scene in scenes])


def outline(shape: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Signed distance, in radii, to a shape with rounded corners."""

    def corner(a: Tensor, b: Tensor) -> Tensor:
        rounding = (0.2 - (a - b).abs()).clamp(min=0)
        return torch.maximum(a, b) + rounding.square() / 0.8

    square = corner(x.abs(), y.abs()) - 0.9
    triangle = corner(corner(0.87 * x - 0.5 * y, -0.87 * x - 0.5 * y) - 0.56, y - 0.86)
    diamond = corner((x + y).abs() * 0.707, (x - y).abs() * 0.707) - 0.88
    circle = torch.hypot(x, y) - 1
    return circle.where(shape == 0, square.where(shape == 1, triangle.where(shape == 2, diamond)))


def render(descriptions: Tensor, jitter: Tensor | None = None) -> Tensor:
    """Pictures [scene, 3, SIZE, SIZE] in [0, 1]. Normal values [scene, shape, 3] move and resize the shapes."""
    if jitter is None:
        jitter = torch.randn_like(descriptions[..., :3])
    axis = (torch.arange(SIZE, device=descriptions.device) + 0.5) * 2 / SIZE - 1
    columns, rows = axis[None, :], axis[:, None]
    descriptions = descriptions[..., None, None]
    image = lit(descriptions[:, 0, 3:6], -0.09 * rows - 0.03 * columns)
    for description, normal in zip(descriptions.unbind(1), jitter[..., None, None].unbind(1), strict=True):
        shape, centre_x, centre_y, radius = description[:, 6:].split(1, dim=1)
        present = radius > 0
        jitter_x, jitter_y, jitter_size = torch.erf(normal / 2).split(1, dim=1)
        radius = radius.clamp(min=0.1) * (1 + 0.1 * jitter_size)
        # There is less room along the line between two shapes than across it.
        x = (columns - centre_x - jitter_x * (0.12 - 0.18 * centre_x.abs())) / radius
        y = (rows - centre_y - jitter_y * (0.12 - 0.18 * centre_y.abs())) / radius
        shadow = torch.sigmoid(outline(shape, x - 0.1, y - 0.16) * -14) * present
        distance = outline(shape, x, y)
        cover = (0.5 - distance * radius * SIZE / 2.5).clamp(0, 1) * present
        highlight = torch.exp(-4 * ((x + 0.28).square() + (y + 0.3).square()))
        bevel = torch.exp(9 * distance.clamp(max=0))
        light = 0.2 * highlight - (0.05 + 0.1 * bevel) * (0.6 * x + 0.8 * y)
        image = torch.lerp(image * (1 - 0.24 * shadow), lit(description[:, :3], light), cover)
    return image


def lit(colour: Tensor, light: Tensor) -> Tensor:
    """Towards white where `light` is positive, towards black where it is negative."""
    return colour + light * torch.where(light > 0, 1 - colour, colour)
