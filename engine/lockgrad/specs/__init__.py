"""Networks that a config describes as a list of layers, whose input sizes are inferred."""

# Importing a layer's class makes its `type` known.
from lockgrad.specs import attention, blocks, conv, layers, norms, recurrent
from lockgrad.specs.network import BuiltLayer, Field, Layer, LayerError, LayerNames, Network

__all__ = [
    "BuiltLayer",
    "Field",
    "Layer",
    "LayerError",
    "LayerNames",
    "Network",
    "attention",
    "blocks",
    "conv",
    "layers",
    "norms",
    "recurrent",
]
