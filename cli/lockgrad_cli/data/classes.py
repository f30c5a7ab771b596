"""Numbering the classes of validation or test rows as the training data's were."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lockgrad.core.wording import counted, listed
from lockgrad_cli.data.encoding import NEW_CLASS
from lockgrad_cli.data.labels import loose_spelling
from lockgrad_cli.errors import InputError


def numbered_as_trained(
    labels: Sequence[str], classes: list[str], origin: Path | str, notes: list[str]
) -> tuple[NDArray[np.int64], list[str]]:
    """Each label's class number, and the labels whose number is `NEW_CLASS`. Raises if that is all of them.

    A label may spell a class in another way, as `Cat` for `cat`, if it can be no other.
    """
    loosened = loose_spelling(classes)
    known = {name: number for number, name in enumerate(classes)}
    for label in set(labels) - set(classes):
        alike = [number for number, name in enumerate(classes) if loosened(name) == loosened(label)]
        known[label] = alike[0] if len(alike) == 1 else NEW_CLASS
    new = [label for label in labels if known[label] == NEW_CLASS]
    problem = f"the training data has no class {listed(dict.fromkeys(new), 5)}"
    if len(new) == len(labels):
        raise InputError(f"{origin}: {problem}; its classes are {listed(classes)}")
    if new:
        notes.append(f"Counted {counted(len(new), 'row')} of {origin} as wrong: {problem}.")
    return np.array([known[label] for label in labels], np.int64), new
