"""The `idx` source: pictures and labels in the format of MNIST."""

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lockgrad_cli.data.assignment import split_dataset
from lockgrad_cli.data.augment import PictureSource
from lockgrad_cli.data.encoding import Array, Encoding, Fields, NewData, Rows, Task, fields_of
from lockgrad_cli.data.files import opened, read_at_most
from lockgrad_cli.data.labels import check_class_count, numbered_as_trained, numbered_classes
from lockgrad_cli.data.pictures import WHITE, Pictures
from lockgrad_cli.data.source import Dataset, LoadOptions, OtherData, SplitFraction, SplitName
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import require_memory

DTYPE_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# Two zero bytes, the code of the dtype, and the count of axes.
MAGIC = re.compile(b"\0\0[%b][\1-\4]" % bytes(DTYPE_BY_CODE))


@dataclass(frozen=True, kw_only=True)
class IdxFiles(OtherData):
    """The validation pictures and their labels."""

    images: Path
    """The validation pictures."""
    labels: Path | None = None
    """Their labels."""


@dataclass(frozen=True, kw_only=True)
class Idx(PictureSource):
    """IDX files, plain or gzipped: `x` is [N, 1, H, W] in 0..1, and the target `y` holds the labels."""

    images: Path
    """The pictures."""
    labels: Path | None = None
    """Their labels. A GAN needs none."""
    validation: SplitFraction | IdxFiles | None = None
    """A share of the rows, or `{images: ..., labels: ...}`."""
    split: SplitName | None = None
    """How a validation share is drawn: `stratified`, the default, or `random`, by the rows' positions."""

    def load(self, options: LoadOptions) -> Dataset:
        fields = _read_fields(self.images, self.labels, options.dtype)
        classes = None
        if self.labels and options.task is not Task.VALUES:
            classes = numbered_classes(fields["y"].max(), str(self.labels))
            check_class_count(classes, options.task, str(self.labels))
        target = "y" if self.labels else None
        encoding = options.new_encoding(IdxEncoding, fields=fields_of(fields), target=target, classes=classes)
        validation: object = self.validation
        if isinstance(validation, IdxFiles):
            if self.labels and not validation.labels:
                raise InputError("`data.validation` needs `labels` to go with its `images`")
            validation = NewData(path=validation.images, labels=validation.labels, fields=list(fields))
        return split_dataset(Dataset.whole(fields, encoding, []), validation, self.split, options)


@dataclass(frozen=True, kw_only=True)
class IdxEncoding(Encoding, name="idx"):
    def read(self, data: NewData) -> Rows:
        if "y" in data.fields and data.labels is None:
            raise InputError(f"{data.path}: IDX pictures hold no labels; give their file with `--labels`")
        fields = _read_fields(data.path, data.labels if "y" in data.fields else None, self.dtype)
        found, trained = list(fields["x"].shape[1:]), list(self.fields["x"].shape)
        if found != trained:
            raise InputError(f"{data.path}: its pictures are {found}, and the training pictures {trained}")
        if "y" not in fields or self.classes is None:
            return Rows(fields)
        notes: list[str] = []
        labels = list(map(str, fields["y"].tolist()))
        numbers, new = numbered_as_trained(labels, self.classes, str(data.labels), notes)
        return Rows(fields | {"y": numbers}, notes, new_classes=new)


def _read_fields(images: Path, labels: Path | None, dtype: str) -> Fields:
    fields = {"x": _read_pictures(images, dtype)}
    if labels is None:
        return fields
    numbers = read_idx(labels)
    if numbers.ndim != 1 or numbers.dtype.kind == "f":
        found = f"{numbers.dtype.name} {list(numbers.shape)}"
        raise InputError(f"{labels}: holds {found}, and labels are one whole number for each picture")
    if len(numbers) != len(fields["x"]):
        raise InputError(
            f"{labels}: has {len(numbers):,} labels for the {len(fields['x']):,} pictures of {images}"
        )
    return fields | {"y": numbers.astype(np.int64)}


def _read_pictures(path: Path, dtype: str) -> Array:
    pixels = read_idx(path)
    if pixels.ndim < 3:
        raise InputError(f"{path}: holds {list(pixels.shape)}, and pictures are [count, height, width]")
    if pixels.ndim == 3:
        pixels = pixels[:, np.newaxis]
    elif pixels.shape[3] <= 4 < pixels.shape[1]:  # channels come last
        pixels = pixels.transpose(0, 3, 1, 2)
    if pixels.dtype == np.uint8:
        return Pictures(np.ascontiguousarray(pixels), np.dtype(dtype)).as_field()
    brightest = 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else WHITE
    if not 0 <= pixels.min() <= pixels.max() <= brightest:
        raise InputError(f"{path}: its pixels run from {pixels.min()} to {pixels.max()}, not within 0 to 255")
    scaled: Array = np.divide(pixels, brightest, dtype=dtype, order="C")
    return scaled


def read_idx(path: Path) -> Array:
    with opened(path) as file:
        magic = file.read(4)
        if not MAGIC.fullmatch(magic):
            raise InputError(f"{path}: is not an IDX file (it starts with {magic.hex(' ') or 'nothing'})")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise InputError(f"{path}: is cut short within its header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(DTYPE_BY_CODE[magic[2]])
        promised = math.prod(shape) * dtype.itemsize
        if promised == 0:
            raise InputError(f"{path}: is empty: its header gives the shape {list(shape)}")
        require_memory(2 * promised, f"{path}: the shape in its header, {list(shape)},")
        content = read_at_most(file, promised + 1)
    if len(content) != promised:
        problem = f"is cut short at {len(content):,} bytes" if len(content) < promised else "is too long"
        raise InputError(f"{path}: {problem}; its header promises {list(shape)}, or {promised:,} bytes")
    return np.frombuffer(content, dtype).reshape(shape)
