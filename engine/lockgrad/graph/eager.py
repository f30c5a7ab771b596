"""Eager mode: the step's own Python code, op by op on NumPy."""

from collections.abc import Mapping

from lockgrad.core.context import changed, context
from lockgrad.core.dtypes import Array
from lockgrad.core.tensor import Tensor, as_tensor
from lockgrad.graph.graph import StepFunction
from lockgrad.graph.program import StepwiseProgram


class EagerProgram(StepwiseProgram):
    def __init__(self, function: StepFunction) -> None:
        self.function = function

    def run_one(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with changed(context, gradients={}):
            given = {name: Tensor(array, name=name, copy=False) for name, array in inputs.items()}
            results = self.function(**given)
        return {name: as_tensor(result).array for name, result in results.items()}
