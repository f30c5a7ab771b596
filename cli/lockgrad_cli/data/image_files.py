"""Decoding picture files with Pillow, each to the same size and channels.

A deep picture is a grey one of more than 8 bits: 16-bit, 32-bit or float. Its file does not say which values
are black and white, as a camera or a scanner may use any part of the type's range.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lockgrad_cli.data.encoding import Array
from lockgrad_cli.errors import InputError

Result = TypeVar("Result")
Range = tuple[float, float]

# Only raster formats: Pillow reads some others by running programs such as Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA", "ICO")
DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")
GREY_MODES = ("1", "L", "LA", *DEEP_MODES)
USUAL_WHITES = (1.0, 255.0, 65535.0)


class ImageInfo(NamedTuple):
    """The facts of one picture from which the shape and the range of its folder's encoding are chosen."""

    mode: str
    coloured: bool
    size: tuple[int, int]
    """Its height and width when upright. That of a picture too large to keep its size may be unturned."""
    extremes: Range | None
    """The lowest and the highest finite value of a deep picture."""


def image_infos(paths: Sequence[Path], largest_side: int) -> list[ImageInfo]:
    """The facts of the pictures that can be read; `decode_into` names the others."""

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


def decode_into(pixels: Array, paths: Sequence[Path], grey_range: Range | None) -> list[Path]:
    """Fill [pictures, channels, height, width] with values in 0..1. Raises if any picture is broken.

    Each picture is turned upright, scaled to cover that size, and cropped to it. Returns the deep ones that
    `grey_range` does not cover. Without a range that is all of them, and each is scaled by its type and peak.
    """
    _, channels, height, width = pixels.shape

    def decode(picture: Image.Image) -> tuple[Array, bool]:
        # A JPEG decodes much faster at a fraction of its size; twice what is needed loses nothing visible.
        picture.draft(None, (2 * max(height, width),) * 2)
        picture = ImageOps.exif_transpose(picture)
        uncovered = picture.mode in DEEP_MODES
        if uncovered and grey_range:
            picture, uncovered = _in_range(picture, *grey_range)
        else:
            picture = _in_8_bits(picture).convert("L" if channels == 1 else "RGB")
        fitted = np.asarray(ImageOps.fit(picture, (width, height), Image.Resampling.BICUBIC))
        return fitted.clip(0, 255).reshape(height, width, -1).transpose(2, 0, 1), uncovered

    broken, outside = [], []
    for row, result in enumerate(_read_each(paths, decode)):
        if isinstance(result, str):
            broken.append(f"{paths[row]}: {result}")
            continue
        pixels[row], uncovered = result
        if uncovered:
            outside.append(paths[row])
    if len(broken) == 1:
        raise InputError(f"{broken[0]}; mend it or remove it")
    if broken:
        heading = f"{len(broken):,} pictures cannot be read; mend or remove them:"
        raise InputError("\n  ".join([heading, *broken]))
    pixels /= 255
    return outside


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
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(attempt, paths)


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
