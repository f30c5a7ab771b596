"""Small data files for tests, and shorthands for loading them."""

import struct

import numpy as np
from hypothesis import strategies
from PIL import Image

from lockgrad_cli.data import Dialect, Encoding, LoadOptions, NewData, Table, Task

CLASSES = LoadOptions(task=Task.CLASSES)
SALES = """\
city,weight,count,day,price
Zürich,1234.5,3,2024-01-15,10.5
São Paulo,-99.25,12000,2024-02-20,20
Zürich,,7,2024-03-05,3000.75
New York,0.75,9,2024-12-31,40
"""


def written(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_table(folder, content, task=Task.VALUES, name="table.csv", **keys):
    return Table(path=written(folder, content, name), **{"target": "price"} | keys).load(
        LoadOptions(task=task)
    )


def column_table(cells, separator=","):
    """A table of one feature, `a`, beside a target."""
    return f"a{separator}price\n" + "".join(f'"{cell}"{separator}{row}\n' for row, cell in enumerate(cells))


def feature_values(dataset, name="a"):
    """A feature's values in its own terms, worked back from the encoded field."""
    return dataset.encoding.decode(dataset.training.fields["x"])[name].tolist()


def read_new(dataset, path, labelled=False, labels=None, **keys):
    """Read more data with only what a run saves."""
    encoding = Encoding.from_json(dataset.encoding.to_json())
    fields = [name for name in encoding.fields if labelled or name != encoding.target]
    return encoding.read(NewData(path=path, fields=fields, labels=labels, dialect=Dialect(**keys)))


def assert_same_fields(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


def idx_bytes(array, code=0x08):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def save_picture(path, colour, size=(6, 4), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)
    return path


@strategies.composite
def damaged(draw, content, pieces=()):
    """The content after a few cuts, insertions and overwritten bytes."""
    content = bytearray(content)
    insertions = strategies.binary(max_size=3) | strategies.sampled_from([b"\xff\xff\xff\xff", *pieces])
    for _ in range(draw(strategies.integers(1, 4))):
        start = draw(strategies.integers(0, len(content)))
        piece = draw(insertions)
        removed = draw(strategies.sampled_from([0, 0, 1, len(piece), len(piece), 7, len(content)]))
        content[start : start + removed] = piece
    return bytes(content)
