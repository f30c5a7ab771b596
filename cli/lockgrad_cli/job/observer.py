"""What a run tells whoever watches it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Chunk:
    """The steps that one call of the train step ran. Each array holds a value per step."""

    steps: NDArray[np.int64]
    epochs: NDArray[np.int64]
    rates: NDArray[np.float64]
    losses: Mapping[str, NDArray[np.floating]]
    """`loss`, or a GAN's `d_loss` and `g_loss`."""

    def __len__(self) -> int:
        return len(self.steps)


class Observer:
    """Follows a run. This one shows nothing; a display overrides what it draws.

    `stepped` counts towards the run's training time and may be called thousands of times a second,
    so it should store the chunk and draw only now and then.
    """

    def note(self, text: str) -> None:
        """Something that the user should know, as plain text. It may come at any time."""

    def compiling(self) -> None:
        """The step is about to be traced and compiled."""

    def started(self, name: str, step: int, total_steps: int) -> None:
        """Training begins after `step` steps: none, unless the run is resumed."""

    def stepped(self, chunk: Chunk) -> None:
        """More steps have run."""

    def validated(self, step: int, metrics: Mapping[str, float]) -> None:
        """The model was validated after `step`: `val_loss`, and perhaps `val_accuracy` or `val_rmse`."""

    def stopped(self) -> None:
        """Training has ended, for whatever reason. Follows every `compiling`."""
