"""The `ensemble` network for a job's data."""

import math
from collections.abc import Mapping

from lockgrad.errors import ArgumentError
from lockgrad.messages import quoted
from lockgrad.specs import Field
from lockgrad.zoo.ensemble import FEATURES, Ensemble
from lockgrad_cli.config import EnsembleNetwork
from lockgrad_cli.data import Encoding, TableEncoding


def build_ensemble(config: EnsembleNetwork, encoding: Encoding, fields: Mapping[str, Field]) -> Ensemble:
    """An ensemble that reads every input field."""
    inputs = {name: fields[name] for name in encoding.inputs}
    _check_fields(encoding, inputs, fields)
    columns = inputs[FEATURES].shape[1] if FEATURES in inputs else 0
    return Ensemble(
        inputs,
        encoding.amount_places() if isinstance(encoding, TableEncoding) else range(columns),
        encoding.output_width or 1,
        members=config.members,
        hidden=config.hidden,
        bins=config.bins,
        number_dim=config.number_dim,
        id_dim=config.id_dim,
        dropout=config.dropout,
        sparse=config.sparse,
    )


def _check_fields(encoding: Encoding, inputs: Mapping[str, Field], fields: Mapping[str, Field]) -> None:
    advice = "an ensemble reads a table, or an array `x` of [rows, columns]; for other data, write `layers`"
    if encoding.prebatched or not inputs:
        raise ArgumentError("type", advice)
    for name, field in inputs.items():
        is_ids = field.vocab and (len(field.shape) == 1 or field.padding is not None)
        if not (len(field.shape) == 2 and not field.vocab if name == FEATURES else is_ids):
            raise ArgumentError("type", f"{quoted(name)} has rows of {list(field.shape[1:])}, and {advice}")
    if encoding.target and math.prod(shape := fields[encoding.target].shape[2:]) > 1:
        raise ArgumentError("type", f"the target has rows of {len(shape) + 1} axes, and {advice}")
