"""Decoding picture files with Pillow, each to the same size and channels."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from lockgrad_cli.errors import InputError

# Only raster formats: Pillow reads some others by running programs such as Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA", "ICO")
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
QUARTER_TURNS = (5, 6, 7, 8)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as picture:
            yield picture
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the picture is too large ({error})") from error
    except Exception as error:  # Pillow's decoders raise errors of many kinds on a damaged file
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{path}: the picture is broken ({cause}); mend it or remove it") from error


def survey(paths: list[Path]) -> tuple[bool, set[tuple[int, int]]]:
    """Whether any picture has colour, and the upright heights and widths that occur."""
    coloured, sizes = False, set()
    with warnings.catch_warnings(action="ignore"):
        for path in paths:
            with _opened(path) as picture:
                coloured = coloured or _has_colour(picture)
                # A PNG's EXIF data may follow its pixels, so asking for it decodes them.
                turned = picture.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
                sizes.add(picture.size if turned else picture.size[::-1])
    return coloured, sizes


def _has_colour(picture: Image.Image) -> bool:
    if picture.mode == "P":
        return bool(np.ptp(np.asarray(picture.convert("RGB")), axis=2).any())
    return picture.mode not in GREY_MODES


def decode(path: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """A picture as [channels, height, width]: upright, scaled to cover that size, and cropped to it."""
    channels, height, width = shape
    with _opened(path) as picture:
        # A JPEG decodes much faster at a fraction of its size; twice what is needed loses nothing visible.
        picture.draft(None, (2 * max(height, width),) * 2)
        upright = _flattened(ImageOps.exif_transpose(picture)).convert("L" if channels == 1 else "RGB")
        fitted = ImageOps.fit(upright, (width, height), Image.Resampling.BICUBIC)
        return np.asarray(fitted, np.uint8).reshape(height, width, channels).transpose(2, 0, 1)


def _flattened(picture: Image.Image) -> Image.Image:
    """The picture in 8 bits, on white where it is transparent. Pillow's own conversion would clip it."""
    if picture.mode.startswith("I") or picture.mode == "F":
        values = np.nan_to_num(np.asarray(picture, np.float64))
        brightest = 65535 if picture.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray((values * 255 / brightest).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture
