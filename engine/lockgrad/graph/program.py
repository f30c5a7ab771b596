"""What every mode makes of a step: something that runs it many times over a series of inputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lockgrad.core.dtypes import Array, Spec

_FIRST = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Indexed:
    """An input for a series of steps: step i gets `array[order[i]]`, which is not copied."""

    array: Array
    order: Array
    lasting: bool = False
    """A promise that the array never changes, so that a GPU may keep its copy from call to call."""

    @property
    def spec(self) -> Spec:
        return Spec(self.array.shape[1:], self.array.dtype)


class Program(ABC):
    @abstractmethod
    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        """Run `count` steps. Each output gets a first axis that counts them."""

    def run_once(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run one step. Its outputs are new arrays."""
        series = {name: Indexed(array[np.newaxis], _FIRST) for name, array in inputs.items()}
        return {name: values[0, ...] for name, values in self.run(series, 1).items()}

    def claim_memory(self) -> None:  # noqa: B027 (most programs have none to claim)
        """Have the system hand over the pages that a step works in now, and not during the first one."""


class StepwiseProgram(Program):
    """A program that comes back to Python after each step."""

    @abstractmethod
    def run_one(self, inputs: Mapping[str, Array]) -> dict[str, Array]: ...

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        steps = []
        for step in range(count):
            given = {name: np.asarray(series.array[series.order[step]]) for name, series in inputs.items()}
            steps.append({name: np.array(value) for name, value in self.run_one(given).items()})
        return {name: np.stack([outputs[name] for outputs in steps]) for name in steps[0]}
