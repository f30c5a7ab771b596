"""`Observer`: the callbacks through which a run reports its progress, to a display or a supervisor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Chunk:
    """Steps that ran one after another. Each array holds a value per step."""

    steps: NDArray[np.int64]
    epochs: NDArray[np.int64]
    rates: NDArray[np.float64]
    losses: Mapping[str, NDArray[np.floating]]
    """The results of the objective's train step, such as `loss`."""

    def __len__(self) -> int:
        return len(self.steps)

    @staticmethod
    def joined(chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        return Chunk(
            np.concatenate([chunk.steps for chunk in chunks]),
            np.concatenate([chunk.epochs for chunk in chunks]),
            np.concatenate([chunk.rates for chunk in chunks]),
            {name: np.concatenate([chunk.losses[name] for chunk in chunks]) for name in chunks[0].losses},
        )

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays under their names in the log."""
        return {"step": self.steps, "epoch": self.epochs, "lr": self.rates, **self.losses}


class Observer:
    """Receives a run's events. This base class ignores them all, and a display overrides those it draws.

    `stepped` counts towards the run's training time and may be called thousands of times a second,
    so it should store the chunk and draw only now and then.
    """

    def note(self, text: str) -> None:
        """Something that the user should know, as plain text. It may come at any time."""

    def warning(self, text: str) -> None:
        """Something is wrong, but does not stop the run: a damaged checkpoint, or a doubtful setting."""

    def compiling(self) -> None:
        """The step is about to be traced and compiled."""

    def started(self, name: str, step: int, total_steps: int) -> None:
        """Training begins after `step` steps: none, unless the run is resumed."""

    def stepped(self, chunk: Chunk) -> None:
        """More steps have run."""

    def validated(self, step: int, metrics: Mapping[str, float]) -> None:
        """The model was validated after `step`: `val_loss`, and perhaps scores such as `val_accuracy`."""

    def stopped(self) -> None:
        """Training has ended, for whatever reason. It is called after every `compiling`."""
