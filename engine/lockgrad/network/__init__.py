"""Networks described as a list of layers, whose input sizes are inferred."""

from lockgrad.network import activations, blocks, dense, images, joins, sequences, shapes
from lockgrad.network.errors import LayerError
from lockgrad.network.layer import Layer
from lockgrad.network.names import Names
from lockgrad.network.network import Network
from lockgrad.network.wiring import Field, Node

__all__ = [
    "Field",
    "Layer",
    "LayerError",
    "Names",
    "Network",
    "Node",
    "activations",
    "blocks",
    "dense",
    "images",
    "joins",
    "sequences",
    "shapes",
]
