"""Decoding picture files with Pillow, each to the same size and channels.

A deep picture is a grey one of more than 8 bits: 16-bit, 32-bit or float. Its file does not say which values
are black and white, as a camera or a scanner may use any part of the type's range.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lockgrad_cli.data.encoding import Array
from lockgrad_cli.data.hashing import hash_rows
from lockgrad_cli.data.pictures import Pictures, blocks_of
from lockgrad_cli.errors import InputError

Result = TypeVar("Result")
Range = tuple[float, float]

# Only raster formats: Pillow reads some others by running programs such as Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA", "ICO")
DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")
GREY_MODES = ("1", "L", "LA", *DEEP_MODES)
USUAL_WHITES = (1.0, 255.0, 65535.0)

_FILES_AT_ONCE = 1024  # A pool keeps a future for each file that it is given.


class ImageInfo(NamedTuple):
    """The facts of one picture from which the shape and the range of its folder's encoding are chosen."""

    mode: str
    coloured: bool
    size: tuple[int, int]
    """Its height and width when upright. That of a picture too large to keep its size may be unturned."""
    extremes: Range | None
    """The lowest and the highest finite value of a deep picture."""


def image_infos(paths: Sequence[Path], largest_side: int) -> list[ImageInfo]:
    """The facts of the pictures that can be read; `PictureFiles.read` names the others."""

    def info(picture: Image.Image) -> ImageInfo:
        if max(picture.size) <= largest_side:
            # Pillow turns some formats as it opens them, so only the decoded picture has a sure size.
            picture = ImageOps.exif_transpose(picture)
        return ImageInfo(picture.mode, _has_colour(picture), picture.size[::-1], _extremes(picture))

    return [each for each in _read_each(paths, info) if not isinstance(each, str)]


def default_shape(infos: Sequence[ImageInfo], largest_side: int) -> tuple[int, ...]:
    """[channels, height, width]: the pictures' own size if they share one that is small enough."""
    sizes = {each.size for each in infos}
    if len(sizes) != 1 or max(map(max, sizes)) > largest_side:
        sizes = {(largest_side, largest_side)}
    return (3 if any(each.coloured for each in infos) else 1, *sizes.pop())


def fit_grey_range(infos: Sequence[ImageInfo], *, beside_8_bits: bool = False) -> Range | None:
    """The values to take as black and as white in all the deep pictures, if there are any.

    It is a usual range, such as 0 to 65535, if they fill a fair part of one or must match 8-bit pictures.
    """
    found = np.array([each.extremes for each in infos if each.extremes])
    if not len(found):
        return None
    lowest, highest = float(found.min()), float(found.max())
    beside_8_bits |= any(each.mode not in DEEP_MODES for each in infos)
    if beside_8_bits and any(each.mode.startswith("I;16") for each in infos):
        highest = max(highest, 65535)
    for white in USUAL_WHITES:
        if lowest >= 0 and highest <= white and (beside_8_bits or highest >= white / 4):
            return 0.0, white
    # Zero stays black, unless the values lie below it or in a narrow band far above it.
    black = lowest if lowest < 0 or highest / 2 < lowest < highest else 0.0
    return black, highest if highest > black else black + 1


@dataclass(frozen=True, eq=False)
class PictureFiles:
    """Files as the `Levels` of pictures. Indexing it by rows decodes their files."""

    paths: Array
    row_shape: tuple[int, ...]
    grey_range: Range | None
    resizing: Callable[[Image.Image], Image.Image] | None = None
    """A pretrained model's own way to bring a picture to the height and width of `row_shape`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.paths), *self.row_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.grey_range else np.uint8)

    def __getitem__(self, rows: Any) -> Array:
        paths = np.asarray(self.paths[rows], object)
        levels, _, broken = self._decode(paths.ravel().tolist())
        _refuse_broken(broken)
        return levels.reshape(*paths.shape, *self.row_shape)

    def take(self, rows: Array, axis: int) -> "PictureFiles":
        return replace(self, paths=self.paths.take(rows, axis))

    def read(self, dtype: str, *, hold: bool) -> tuple[Pictures, list[Path]]:
        """Decode and hash every file, and keep the pixels if `hold`. Raises if any picture is broken.

        Also returns the deep pictures that `grey_range` does not cover. Without a range that is all of them.
        """
        held = np.empty(self.shape, self.dtype) if hold else None
        hashes, outside, broken = np.empty(len(self.paths), np.uint64), [], []
        for block in blocks_of(self.shape):
            levels, uncovered, unread = self._decode(self.paths[block].tolist())
            hashes[block] = hash_rows({"x": Pictures(levels, np.dtype(dtype)).as_field()}, len(levels))
            outside += uncovered
            broken += unread
            if held is not None:
                held[block] = levels
        _refuse_broken(broken)
        return Pictures(self if held is None else held, np.dtype(dtype), hashes), outside

    def _decode(self, paths: Sequence[Path]) -> tuple[Array, list[Path], list[str]]:
        """The pictures' levels, those that `grey_range` does not cover, and the faults of broken ones."""
        levels, outside, broken = np.zeros((len(paths), *self.row_shape), self.dtype), [], []
        for row, result in enumerate(_read_each(paths, self._fitted)):
            if isinstance(result, str):
                broken.append(f"{paths[row]}: {result}")
                continue
            levels[row], uncovered = result
            if uncovered:
                outside.append(paths[row])
        return levels, outside, broken

    def _fitted(self, picture: Image.Image) -> tuple[Array, bool]:
        """A picture upright, scaled to cover `row_shape` and cropped to it, and whether it is uncovered."""
        (channels, height, width), grey_range = self.row_shape, self.grey_range
        if self.resizing is None:
            # A JPEG decodes much faster at a fraction of its size. Twice what is needed looks the same.
            picture.draft(None, (2 * max(height, width),) * 2)
        picture = ImageOps.exif_transpose(picture)
        uncovered = picture.mode in DEEP_MODES
        if uncovered and grey_range:
            picture, uncovered = _in_range(picture, *grey_range)
        else:
            picture = _in_8_bits(picture).convert("L" if channels == 1 else "RGB")
        if self.resizing is None:
            picture = ImageOps.fit(picture, (width, height), Image.Resampling.BICUBIC)
        else:
            picture = self.resizing(picture)
        return np.asarray(picture).clip(0, 255).reshape(height, width, -1).transpose(2, 0, 1), uncovered


def _refuse_broken(broken: Sequence[str]) -> None:
    if len(broken) == 1:
        raise InputError(f"{broken[0]}; mend it or remove it")
    if broken:
        heading = f"{len(broken):,} pictures cannot be read; mend or remove them:"
        raise InputError("\n  ".join([heading, *broken]))


def _read_each(paths: Sequence[Path], read: Callable[[Image.Image], Result]) -> Iterator[Result | str]:
    """What `read` makes of each picture, or why its file cannot be read."""

    def attempt(path: Path) -> Result | str:
        try:
            # Given a name, Pillow maps a raw TIFF into memory, and scrambles it if it is also to be turned.
            with path.open("rb") as file, Image.open(file, formats=FORMATS) as picture:
                return read(picture)
        except Image.DecompressionBombError as error:
            return f"the picture is too large ({error})"
        except Exception as error:  # Pillow's decoders raise errors of many kinds on a damaged file
            cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
            return f"the picture is broken ({cause})"

    # Pillow decodes without the interpreter's lock, and warns of flaws that it can read past.
    # The filter stays, since `catch_warnings` is not safe while steps run on another thread.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), _FILES_AT_ONCE):
            yield from pool.map(attempt, paths[start : start + _FILES_AT_ONCE])


def _has_colour(picture: Image.Image) -> bool:
    if picture.mode == "P":
        return bool(np.ptp(np.asarray(picture.convert("RGB")), axis=2).any())
    return picture.mode not in GREY_MODES


def _extremes(picture: Image.Image) -> Range | None:
    if picture.mode not in DEEP_MODES:
        return None
    values = np.asarray(picture)
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _in_range(picture: Image.Image, black: float, white: float) -> tuple[Image.Image, bool]:
    """A deep picture as floats from 0 to 255, with NaN as black, and whether any value had to be clipped."""
    values = np.nan_to_num(np.asarray(picture, np.float64), nan=black, posinf=white, neginf=black)
    scaled = (values.clip(black, white) - black) / (white - black) * 255
    return Image.fromarray(scaled.astype(np.float32)), bool(values.min() < black or values.max() > white)


def _in_8_bits(picture: Image.Image) -> Image.Image:
    """The picture on white where it is transparent. Pillow's own conversion would clip a deep one."""
    if picture.mode in DEEP_MODES:
        values = np.nan_to_num(np.asarray(picture, np.float64))
        brightest = 65535 if picture.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray((values * 255 / brightest).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture
