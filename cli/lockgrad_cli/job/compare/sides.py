"""One side of a comparison: a job that can be put in a state, stepped and read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockgrad.core.dtypes import Array
from lockgrad.core.tensor import Tensor
from lockgrad_cli.job.compare.exposed import ExposedStep
from lockgrad_cli.job.model import load_initial_weights
from lockgrad_cli.job.observer import Chunk
from lockgrad_cli.job.training import Training

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Snapshot:
    """All that a job's next step depends on, as plain data."""

    steps_done: int
    schedule: Mapping[str, Any]
    tensors: Tensors
    """Whole arrays, under the names of `Training.state`."""


class Side(ABC):
    """Only plain data passes these calls, so a side may live on a device or in other processes."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """A copy, which later steps leave as it is."""

    @abstractmethod
    def load(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def advance(self, count: int) -> Chunk:
        """Run the next `count` steps, in as few calls as a run would."""


class LocalSide(Side):
    """The very object that `trainer run` steps, in this process."""

    def __init__(self, training: Training, *, exposed: bool) -> None:
        """An `exposed` side gives its inner tensors beside its losses."""
        self._training = training
        self._state: dict[str, Tensor] = training.state()
        if exposed:
            training.step = ExposedStep(training)
        training.check()
        load_initial_weights(training.model, training.config, training.holdings)
        for example in training.examples():
            training.step.prepare(**example)

    def snapshot(self) -> Snapshot:
        whole = self._training.holdings.rows
        tensors = {name: np.array(whole(tensor)[()]) for name, tensor in self._state.items()}
        return Snapshot(self._training.steps_done, self._training.schedule.state(), tensors)

    def load(self, snapshot: Snapshot) -> None:
        self._training.steps_done = snapshot.steps_done
        self._training.schedule.load_state(snapshot.schedule)
        for name, tensor in self._state.items():
            self._training.holdings.load(tensor, snapshot.tensors[name])

    def advance(self, count: int) -> Chunk:
        return self._training.advance(count)
