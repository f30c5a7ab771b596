"""The `images` source: a folder of pictures for each class."""

import dataclasses
import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad.messages import counted, listed
from lockgrad_cli.data.assignment import split_dataset
from lockgrad_cli.data.augment import PictureSource
from lockgrad_cli.data.encoding import Array, Encoding, FieldInfo, NewData, Rows, Task
from lockgrad_cli.data.files import entries
from lockgrad_cli.data.labels import check_class_count, in_sorted_order, numbered_as_trained
from lockgrad_cli.data.pictures import Pictures, blocks_of
from lockgrad_cli.data.source import Dataset, LoadOptions, OtherPath, SplitFraction, SplitName
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import memory_limit, require_memory

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".ico"),
}
DEFAULT_SIZE = 64
# Of memory. The rest is for the validation pictures, the step, and other ranks.
HELD_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Images(PictureSource):
    """Pictures: `x` is [N, channels, height, width] in 0..1, and the target `y` holds their classes."""

    path: Path
    """A folder that holds a folder of pictures for each class. For a GAN it may hold just pictures."""
    size: Count | list[Count] | None = None
    """A side, or [height, width], to scale and crop to. Default: the pictures' own if they all share one
    of at most 64 a side, else 64. A pretrained model has a size of its own."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for colour. Default: 1 if every picture is grey, but 3 for a pretrained model."""
    in_memory: bool | None = None
    """Whether the pictures in `path` are decoded once and held, or anew beside each step, which gives the
    same numbers. Default: held if they take at most a quarter of the memory."""
    validation: SplitFraction | OtherPath | None = None
    """A share of the pictures, or `{path: ...}`."""
    split: SplitName | None = None
    """How a validation share is drawn: `stratified`, the default, or `random`, by the rows' positions."""

    def check(self) -> None:
        if isinstance(self.size, list) and len(self.size) != 2:
            raise ArgumentError("size", "must be one number, or two: [height, width]")

    def load(self, options: LoadOptions) -> Dataset:
        notes: list[str] = []
        paths = find_pictures(self.path, notes)
        labelled = options.task is not Task.VALUES or all(path.parent != self.path for path in paths)
        if labelled:
            paths = _in_class_folders(paths, self.path, notes)
        encoding = self._fit(paths, labelled, options)
        fields = encoding.encode(paths, self.path, labelled, notes, self.in_memory).fields
        return split_dataset(Dataset.whole(fields, encoding, notes), self.validation, self.split, options)

    def _fit(self, paths: list[Path], labelled: bool, options: LoadOptions) -> "ImagesEncoding":
        from lockgrad_cli.data.image_files import default_shape, fit_grey_range, image_infos

        if earlier := options.earlier(ImagesEncoding):
            shape, grey_range = earlier.fields["x"].shape, earlier.grey_range
        else:
            infos = image_infos(paths, DEFAULT_SIZE)
            shape, grey_range = default_shape(infos, DEFAULT_SIZE), fit_grey_range(infos)
        size = [self.size] * 2 if isinstance(self.size, int) else self.size
        if options.pretrained:
            from lockgrad_cli.data.preparation import resizing_of, with_size

            if self.channels == 1:
                raise ArgumentError(
                    "channels", "must be 3 for a pretrained model, even if the pictures are grey"
                )
            files = with_size(options.pretrained, tuple(size)) if size else options.pretrained
            shape, options = (3, *resizing_of(files).size), dataclasses.replace(options, pretrained=files)
        fields = {"x": FieldInfo((self.channels or shape[0], *(size or shape[1:])), options.dtype)}
        classes = None
        if labelled:
            fields["y"] = FieldInfo((), "int64")
            classes = in_sorted_order({_class_of(path, self.path) for path in paths})
            if earlier and earlier.classes and set(classes) <= set(earlier.classes):
                classes = earlier.classes
            check_class_count(classes, options.task, str(self.path))
        return options.new_encoding(
            ImagesEncoding,
            fields=fields,
            target="y" if labelled else None,
            classes=classes,
            shares_range=earlier.shares_range if earlier else True,
            grey_range=grey_range,
        )


@dataclass(frozen=True, kw_only=True)
class ImagesEncoding(Encoding, name="images"):
    """Scales and crops new pictures to the training pictures' shape."""

    grey_range: tuple[float, float] | None = None
    """The values that are black and white in grey pictures of more than 8 bits, if training had any."""
    shares_range: bool = False
    """False in a run of format 1, which scales each such picture by its own type and peak."""

    def read(self, data: NewData) -> Rows:
        notes: list[str] = []
        labelled = "y" in data.fields
        folder = data.path.parent if data.path.is_file() else data.path
        paths = [data.path] if data.path.is_file() else find_pictures(folder, notes)
        if labelled:
            paths = _in_class_folders(paths, folder, notes)
        names = [path.relative_to(folder).as_posix() for path in paths]
        return dataclasses.replace(self.encode(paths, folder, labelled, notes), names=names)

    def encode(
        self, paths: list[Path], folder: Path, labelled: bool, notes: list[str], hold: bool | None = None
    ) -> Rows:
        if not labelled:
            return Rows({"x": self._pictures(paths, folder, notes, hold)}, notes)
        labels = [_class_of(path, folder) for path in paths]
        numbers, new = numbered_as_trained(labels, self.classes or [], folder, notes)
        return Rows({"x": self._pictures(paths, folder, notes, hold), "y": numbers}, notes, new_classes=new)

    def _pictures(self, paths: list[Path], folder: Path, notes: list[str], hold: bool | None) -> Array:
        from lockgrad_cli.data.image_files import PictureFiles, fit_grey_range, image_infos

        shape, resizing = self.fields["x"].shape, None
        if self.pretrained:
            from lockgrad_cli.data.preparation import resizing_of

            resizing = resizing_of(self.pretrained)

        def read(grey_range: tuple[float, float] | None) -> tuple[Pictures, list[Path]]:
            files = PictureFiles(np.array(paths, object), shape, grey_range, resizing)
            size = math.prod(files.shape) * files.dtype.itemsize
            holds = size <= HELD_SHARE * memory_limit().each if hold is None else hold
            what = f"{folder}: holding {counted(len(paths), 'picture')} of {list(shape)}"
            if holds:
                require_memory(size, what, "lower `data.size`, or set `data.in_memory: false`")
            # Hashing a picture takes about 32 bytes for each of its values.
            working = math.prod(shape) * (
                len(paths[next(blocks_of(files.shape))]) * files.dtype.itemsize + 32
            )
            require_memory(working, f"{folder}: reading pictures of {list(shape)}", "lower `data.size`")
            return files.read(self.dtype, hold=holds)

        pictures, outside = read(self.grey_range)
        if outside and self.grey_range:
            black, white = self.grey_range
            clipped, span = counted(len(outside), "picture"), f"{black:g} to {white:g}"
            notes.append(f"Clipped {clipped} to training's range of {span}: {_names(outside, folder)}.")
        elif outside and self.shares_range:  # Training had only 8-bit pictures.
            grey_range = fit_grey_range(image_infos(outside, 0), beside_8_bits=True)
            assert grey_range is not None
            pictures, _ = read(grey_range)
            scale = f"{grey_range[0]:g} as black and {grey_range[1]:g} as white"
            deep = f"{counted(len(outside), 'picture')} of more than 8 bits"
            notes.append(f"Took {scale} in {deep}; training had none.")
        # A run of format 1 knows its data by a digest of the pixels, and not of their hashes.
        return (pictures if self.shares_range else dataclasses.replace(pictures, hashes=None)).as_field()


def find_pictures(folder: Path, notes: list[str]) -> list[Path]:
    """The picture files at any depth, in name order."""
    files = list(_walk(folder, ()))
    pictures = [path for path in files if path.suffix.lower() in SUFFIXES and not path.is_fifo()]
    if strays := sorted(set(files) - set(pictures), key=lambda path: path.parts):
        notes.append(f"Skipped {counted(len(strays), 'stray file')}: {_names(strays, folder)}.")
    if not pictures:
        raise InputError(f"{folder}: holds no pictures (files that end in .png, .jpg and the like)")
    return pictures


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    place = folder.resolve()
    if place in above:  # a link that leads back up
        return
    for path in entries(folder):
        yield from _walk(path, (*above, place)) if path.is_dir() else [path]


def _in_class_folders(paths: list[Path], folder: Path, notes: list[str]) -> list[Path]:
    loose = [path for path in paths if path.parent == folder]
    if len(loose) == len(paths):
        raise InputError(f"{folder}: the pictures have no classes; put them in a folder for each class")
    if loose:
        pictures = counted(len(loose), "picture")
        notes.append(f"Skipped {pictures} in no class's folder: {_names(loose, folder)}.")
    return [path for path in paths if path.parent != folder]


def _class_of(path: Path, folder: Path) -> str:
    # macOS spells an accent in a file's name as a letter and a mark.
    return unicodedata.normalize("NFC", path.relative_to(folder).parts[0])


def _names(paths: list[Path], folder: Path) -> str:
    return listed((path.relative_to(folder).as_posix() for path in paths), 3)
