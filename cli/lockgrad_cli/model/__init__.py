"""From a config and the encoding of its data to a model."""

from lockgrad_cli.model.build import batch_fields, build_model
from lockgrad_cli.model.models import Gan, Model, Predictor
from lockgrad_cli.model.selection import optimizer_over
from lockgrad_cli.model.weights import (
    check_initial_weights,
    initial_run,
    load_initial_weights,
    load_weights,
    saved_encoding,
)

__all__ = [
    "Gan",
    "Model",
    "Predictor",
    "batch_fields",
    "build_model",
    "check_initial_weights",
    "initial_run",
    "load_initial_weights",
    "load_weights",
    "optimizer_over",
    "saved_encoding",
]
