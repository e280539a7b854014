"""The samplers as their papers state them, on any arrays. test_samplers.py holds these to ComfyUI's results."""

import itertools
import math

NAMES = ["euler", "euler_ancestral", "heun", "dpmpp_2m", "res_multistep"]


def sample(name, velocity, x, levels, noise):
    """`velocity(x, sigma)` is the model, and `noise()` a fresh draw."""
    earlier = None
    for high, low in itertools.pairwise(levels):
        slope = velocity(x, high)
        clean = x - high * slope
        if low == 0:
            return clean
        h = math.log(high / low)
        if name == "heun":
            x = x + (low - high) * (slope + velocity(x + (low - high) * slope, low)) / 2
        elif name == "euler_ancestral":
            down = low**2 / high
            signal = (1 - low) / (1 - down)
            x = signal * (clean + down * slope) + math.sqrt(low**2 - (signal * down) ** 2) * noise()
        elif name == "euler" or earlier is None:
            x = clean + low * slope
        elif name == "dpmpp_2m":
            weight = h / (2 * earlier[1])
            x = math.exp(-h) * x - math.expm1(-h) * ((1 + weight) * clean - weight * earlier[0])
        else:
            phi1 = math.expm1(-h) / -h
            second = (phi1 - 1) / -h / (-earlier[1] / h)
            x = math.exp(-h) * x + h * ((phi1 - second) * clean + second * earlier[0])
        earlier = clean, h
    return x
