"""Networks that a config describes as a list of layers, whose input sizes are inferred."""

from lockgrad.specs import blocks, layers  # Importing a layer's class makes its `type` known.
from lockgrad.specs.network import BuiltLayer, Field, Layer, LayerError, LayerNames, Network

__all__ = ["BuiltLayer", "Field", "Layer", "LayerError", "LayerNames", "Network", "blocks", "layers"]
