"""Made-up tables for tests of validation, as dicts of columns."""

import numpy as np

from lockgrad_cli.data import LoadOptions, Table, Task
from tests.data_files import written


def table(folder, file="table.csv", **columns):
    rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return written(folder, "\n".join([",".join(columns), *rows]) + "\n", file)


def taken(columns, rows):
    return {name: np.asarray(cells)[rows] for name, cells in columns.items()}


def shuffled(columns, seed=0):
    return taken(columns, np.random.default_rng(seed).permutation(len(next(iter(columns.values())))))


def noise(count, seed=0):
    """Rows with an `id`, whose class `y` is a coin toss."""
    random = np.random.default_rng(seed)
    return {
        "id": np.arange(count),
        "a": random.normal(size=count).round(3),
        "b": random.integers(0, 1000, count),
        "c": random.choice(["red", "green", "blue"], count),
        "y": random.choice(["no", "yes"], count),
    }


def visits(name="patient", spell="P{:03}".format, patients=100, each=5):
    """Several rows for each patient, whose class `y` is one coin toss and whose `a` hardly changes."""
    random = np.random.default_rng(1)
    patient = np.arange(patients).repeat(each)
    return {
        name: [spell(number) for number in patient],
        "a": (random.normal(size=patients)[patient] + random.normal(0, 0.05, len(patient))).round(3),
        "b": random.normal(size=len(patient)).round(3),
        "y": random.choice(["no", "yes"], patients)[patient],
    }


def load(path, task=Task.CLASSES, seed=0, encoding=None, **keys):
    source = Table(path=path, **{"target": "y", "validation": 0.2} | keys)
    return source.load(LoadOptions(task=task, seed=seed, encoding=encoding))


def sides(dataset, cells):
    """The different cells of the training rows, and those of the validation rows."""
    held_out = np.isin(np.arange(len(cells)), dataset.held_out_records)
    return set(np.asarray(cells)[~held_out].tolist()), set(np.asarray(cells)[held_out].tolist())
