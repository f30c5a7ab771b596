"""Networks described as a list of layers, whose input sizes are inferred."""

from lockgrad.specs import blocks, joins
from lockgrad.specs import layers as activations
from lockgrad.specs import layers as dense
from lockgrad.specs import layers as images
from lockgrad.specs import layers as sequences
from lockgrad.specs import layers as shapes
from lockgrad.specs.network import BuiltLayer, Field, Layer, LayerError, LayerNames, Network

__all__ = [
    "BuiltLayer",
    "Field",
    "Layer",
    "LayerError",
    "LayerNames",
    "Network",
    "activations",
    "blocks",
    "dense",
    "images",
    "joins",
    "sequences",
    "shapes",
]
