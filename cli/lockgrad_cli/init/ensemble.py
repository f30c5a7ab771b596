"""How `init` sets up the ensemble for a table. It was chosen on `benchmarks/tables.py --tuning`."""

import math
from typing import Any

from lockgrad_cli.config import EnsembleNetwork
from lockgrad_cli.data import Dataset, TableEncoding, Task
from lockgrad_cli.init.recipe import Commented

VALIDATIONS = 30
MOST_AVERAGED_STEPS = 300
# With more numbers than this, their embeddings would take most of the time and learn mostly noise.
MANY_NUMBERS = 200
# With more ids than this, a pass over all their embeddings takes longer than the rest of a step.
MANY_IDS = 50_000


def batch_size(rows: int) -> int:
    return 128 if rows < 50_000 else 256 if rows < 200_000 else 512


def settings(dataset: Dataset) -> dict[str, Any]:
    """The fields of a `Recipe` that describe the network and its training."""
    encoding, rows = dataset.encoding, len(dataset.training)
    assert isinstance(encoding, TableEncoding)
    # Long enough for a table with little noise. On a noisy one the run stops early.
    steps = max(round(40 * math.sqrt(rows)), 200)
    every = round(steps / VALIDATIONS)
    network: dict[str, Any] = {
        "type": Commented("ensemble", "small networks that train together, and are averaged"),
        "members": EnsembleNetwork.members,
        "hidden": Commented(list(EnsembleNetwork.hidden), "the widths of each member's layers"),
    }
    # Over a long run, the rate that suits a short one lets the weights drift and the loss rise.
    rate = float(f"{min(max(60 / steps, 0.004), 0.025):.2g}")
    decay = round(1 - 1 / min(steps / 20, MOST_AVERAGED_STEPS), 4)
    optimizer: dict[str, Any] = {"type": "adamw", "learning_rate": rate, "beta2": 0.95}
    train = {
        "ema": Commented(decay, "the model is a moving average of the weights"),
        "validate_every": Commented(every, "steps; the best of these points is kept"),
        "early_stopping": Commented({"patience": 4}, "ends the run once validation stops improving"),
    }
    if encoding.texts and encoding.task is Task.VALUES:
        # The squared error curves about four times as much as the cross entropy that the default suits.
        network["ridge"] = Commented(4 * EnsembleNetwork.ridge, "holds the weights of words down")
    if len(encoding.amount_places()) > MANY_NUMBERS:
        network |= {"bins": 8, "number_dim": 1}
    if sum(field.vocabulary or 0 for field in encoding.fields.values()) > MANY_IDS:
        network["sparse"] = Commented(True, "a step moves only the ids in its batch")
        optimizer["lazy_mode"] = True
        del train["ema"]
    return {
        "network": network,
        "optimizer": optimizer,
        "scheduler": Commented({"type": "one_cycle_lr", "phase_pct": 0.05}, "a short rise, then a long fall"),
        "steps": steps,
        "most_epochs": steps,
        "train": train,
    }
