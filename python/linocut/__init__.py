"""Quantizes text-to-image transformers once, and generates from them."""

from ._commands import inspect, quantize, verify
from ._native import Error
from ._native import version as __version__
from ._pipeline import Output, Pipeline
from ._settings import ModelOptions, Notice, Settings

__all__ = [
    "Error",
    "ModelOptions",
    "Notice",
    "Output",
    "Pipeline",
    "Settings",
    "__version__",
    "inspect",
    "quantize",
    "verify",
]
