"""Small tables and texts to train on, and readers for what the commands that use a model write."""

import csv
import io
import json
import shutil

import numpy as np
from click.testing import CliRunner

from lockgrad_cli.commands import main
from tests.jobs import linear, run

CLASSES = ["-1", "=1+1", "plain, with a comma"]


def printed(*arguments):
    """What a command that succeeds writes to standard output, and to standard error."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout, result.stderr


def printed_json(*arguments):
    return json.loads(printed(*arguments, "--json")[0])


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def write_table(path, columns, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def shop_columns(count, seed=0):
    """`kind` follows from `size`, and `price` from `size` and `colour`."""
    generator = np.random.default_rng(seed)
    kind, colour = generator.integers(0, 3, count), generator.choice(["red", "blue"], count)
    size = (kind * 10 + generator.uniform(0, 4, count)).round(2)
    price = (5000 + 100 * size + 300 * (colour == "red")).round(2)
    return {"size": size, "colour": colour, "kind": np.array(CLASSES)[kind], "price": price}


def write_config(folder, data, network=None, **sections):
    """A job that learns quickly from `data`: by default, to tell its classes apart."""
    usual = {"loss": "cross_entropy", "optimizer": {"type": "adam", "lr": 0.05}, "train": {"steps": 60}}
    network = network or {"layers": [linear(8), "tanh", linear("auto")]}
    config = {"mode": "graph", "data": data, "network": network, **usual, **sections}
    (folder / "job.yaml").write_text(json.dumps(config))
    return folder / "job.yaml"


def write_shop_job(folder, target, **sections):
    write_table(folder / "train.csv", shop_columns(60))
    data = {
        "type": "table",
        "path": "train.csv",
        "target": target,
        "features": ["size", "colour"],
        "batch_size": 32,
    }
    return write_config(folder, data, loss="cross_entropy" if target == "kind" else "mse", **sections)


def moved_run(write, folder):
    """Train the job that `write` puts into a folder, and keep nothing but the run, elsewhere."""
    place = folder / "training place"
    place.mkdir()
    moved = run(write(place)).rename(folder / "moved run")
    shutil.rmtree(place)
    return moved
