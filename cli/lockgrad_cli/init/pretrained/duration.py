"""How long a recipe should take on this machine, from its products' sizes and a moment's measuring."""

import math
import timeit

import numpy as np

from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.messages import counted
from lockgrad.resources import available_threads
from lockgrad.step import Step
from lockgrad_cli.config import PretrainedNetwork
from lockgrad_cli.config.networks import ModelName
from lockgrad_cli.data import Dataset
from lockgrad_cli.init.recipe import Recipe
from lockgrad_cli.model.build import batch_fields, build_model

_SHARE_OF_PEAK = 0.7
"""The part of a step's time in which its products run at full speed."""
_MEASURED_SIZE = 512


def expected_duration(recipe: Recipe) -> str:
    """A sentence such as "Training should take about 4 minutes on this machine's 2 cores."."""
    dataset, threads = recipe.dataset, available_threads()
    # Going back, a product is repeated for its input's gradient, and for its weight's unless that is frozen.
    passes = 2 if recipe.network.get("lora") else 3
    rows = recipe.epochs * (passes * len(dataset.training) + len(dataset.validation or ()))
    seconds = rows * _operations_per_row(dataset) / (_SHARE_OF_PEAK * threads * _operations_per_second())
    cores = counted(threads, "core")
    return f"Training should take {in_round_words(seconds)} on the {cores} here, once it is compiled."


def in_round_words(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    unit, length = ("minute", 60) if seconds < 90 * 60 else ("hour", 3600)
    return f"about {counted(round(seconds / length), unit)}"


def _operations_per_row(dataset: Dataset) -> int:
    """The floating-point operations in the forward pass of a row of the mean length."""
    encoding = dataset.encoding
    assert encoding.pretrained is not None
    fields = batch_fields(encoding, 1)
    network = PretrainedNetwork(model=ModelName(encoding.pretrained.name))
    model = build_model(network, encoding, fields, encoding.dtype)
    specs = {name: Spec(fields[name].shape, fields[name].dtype) for name in model.fields}
    for name, mask in [*encoding.masks.items(), *((mask, mask) for mask in encoding.masks.values())]:
        if name in specs:
            length = math.ceil(dataset.training.fields[mask].sum(axis=1).mean())
            specs[name] = Spec((1, length), specs[name].dtype)

    def forward(**inputs: Tensor) -> dict[str, Tensor]:
        return {"output": model(inputs)}

    return sum(
        2 * math.prod(node.op.sizes(*(each.shape for each in node.inputs)).values())
        for node in Step(forward).trace(**specs).nodes
        if isinstance(node.op, Einsum)
    )


def _operations_per_second() -> float:
    """The speed of one core: the command keeps BLAS to one thread."""
    matrix = np.ones((_MEASURED_SIZE, _MEASURED_SIZE), np.float32)
    return 2 * _MEASURED_SIZE**3 / min(timeit.repeat(lambda: matrix @ matrix, repeat=8, number=1))
