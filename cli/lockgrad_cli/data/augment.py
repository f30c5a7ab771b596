"""Augmentation: random changes to the pictures of a training batch, in tensor ops inside the step.

Their random numbers are keyed as dropout's are, so a row changes alike in every mode and on every rank.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Gt, Le

from lockgrad.component import Component, Natural, Positive
from lockgrad.core.context import context, scope
from lockgrad.core.random import rand
from lockgrad.core.tensor import Tensor, arange, as_tensor, einsum
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import FLOAT64, UINT8, Shape
from lockgrad.messages import listed
from lockgrad_cli.data.source import Source

Chance = Annotated[float, Ge(0), Le(1)]
Share = Annotated[float, Gt(0), Le(1)]
Tensors = dict[str, Tensor]

# Layers number their sites from 1, so adding an augmentation changes neither the weights nor dropout.
_FIRST_SITE = 1 << 30
_LUMINANCE = (0.299, 0.587, 0.114)
_DRAWS = 5


@dataclass(frozen=True, kw_only=True)
class Augmentation(Component):
    """A random change to each picture of `x`, in training alone. Labels for each pixel move with it."""

    moves_pixels: ClassVar[bool] = False

    def apply(self, pictures: Tensors, draws: Sequence[Tensor]) -> Tensors:
        """Change `x`, and any fields that lie over it. All are [rows, channels, height, width].

        Each draw is uniform, and [rows, 1]. It is float64, so that no mode rounds to another pixel.
        """
        raise NotImplementedError

    def check_picture(self, channels: int, height: int, width: int) -> None:
        """Raise `ArgumentError` if pictures of this shape cannot be changed so."""


@dataclass(frozen=True, kw_only=True)
class Flip(Augmentation):
    """Mirrors a picture."""

    moves_pixels = True

    direction: Literal["horizontal", "vertical"] = "horizontal"
    """`horizontal` swaps left and right."""
    p: Chance = 0.5
    """The chance that a picture is mirrored."""

    def apply(self, pictures: Tensors, draws: Sequence[Tensor]) -> Tensors:
        axis = 3 if self.direction == "horizontal" else 2
        places = _places(pictures["x"].shape[axis])
        return _resampled(pictures, {axis: (len(places) - 1 - places).where(draws[0] < self.p, places)})


@dataclass(frozen=True, kw_only=True)
class Crop(Augmentation):
    """Pads a picture, and cuts a piece of its first size from a random place."""

    moves_pixels = True

    padding: Natural = 4
    """The pixels added on each side, which is the furthest that the picture shifts."""
    mode: Literal["zeros", "reflect"] | None = None
    """What the padding holds. Default: `zeros`, or `reflect` if each pixel has a label."""

    def check_picture(self, channels: int, height: int, width: int) -> None:
        if self.padding >= min(height, width):
            raise ArgumentError("padding", f"must be less than the sides of the {height}×{width} pictures")

    def apply(self, pictures: Tensors, draws: Sequence[Tensor]) -> Tensors:
        reflects = self.mode == "reflect" if self.mode else len(pictures) > 1
        sources = {}
        for axis, draw in zip((2, 3), draws, strict=False):
            last = pictures["x"].shape[axis] - 1
            shifted = _places(last + 1) + (draw * (2 * self.padding + 1)).floor() - self.padding
            sources[axis] = last - (last - shifted.abs()).abs() if reflects else shifted
        return _resampled(pictures, sources)


@dataclass(frozen=True, kw_only=True)
class BoxAugmentation(Augmentation, abstract=True):
    scale: tuple[Share, Share]
    ratio: tuple[Positive, Positive]

    def check(self) -> None:
        for key, (least, most) in (("scale", self.scale), ("ratio", self.ratio)):
            if least > most:
                raise ArgumentError(key, f"is [least, most], and {least} is above {most}")

    def box(self, shape: Shape, draws: Sequence[Tensor]) -> dict[int, tuple[Tensor, Tensor]]:
        """The start and the size of a random box, in pixels, along the axes of height and of width."""
        area = _between(*self.scale, draws[0])
        ratio = _between(math.log(self.ratio[0]), math.log(self.ratio[1]), draws[1]).exp()
        shares = {2: (area / ratio).sqrt().clamp(0, 1), 3: (area * ratio).sqrt().clamp(0, 1)}
        return {a: ((1 - share) * draws[a] * shape[a], share * shape[a]) for a, share in shares.items()}


@dataclass(frozen=True, kw_only=True)
class ResizedCrop(BoxAugmentation):
    """Cuts a random box from a picture, and scales it to the picture's size."""

    moves_pixels = True

    scale: tuple[Share, Share] = (0.35, 1.0)
    """The least and the most of the picture's area that the box covers."""
    ratio: tuple[Positive, Positive] = (0.75, 1.33)
    """The least and the most that the box's width is of its height, if the picture is square."""

    def apply(self, pictures: Tensors, draws: Sequence[Tensor]) -> Tensors:
        shape, sources = pictures["x"].shape, {}
        for axis, (start, size) in self.box(shape, draws).items():
            centres = start + (_places(shape[axis]) + 0.5) * (size / shape[axis])
            sources[axis] = (centres - 0.5).clamp(0, shape[axis] - 1)
        return _resampled(pictures, sources)


@dataclass(frozen=True, kw_only=True)
class Erase(BoxAugmentation):
    """Fills a random box with one value."""

    scale: tuple[Share, Share] = (0.02, 0.33)
    """The least and the most of the picture's area that the box covers."""
    ratio: tuple[Positive, Positive] = (0.3, 3.3)
    """The least and the most that the box's width is of its height, if the picture is square."""
    p: Chance = 0.5
    """The chance that a picture gets a box."""
    value: float = 0.0
    """What the box holds."""

    def apply(self, pictures: Tensors, draws: Sequence[Tensor]) -> Tensors:
        x, inside = pictures["x"], {}
        for axis, (start, size) in self.box(x.shape, draws).items():
            centres = _places(x.shape[axis]) + 0.5
            inside[axis] = (centres >= start) & (centres < start + size) & (draws[4] < self.p)
        erased = inside[2][:, None, :, None] & inside[3][:, None, None, :]
        return pictures | {"x": _like(x, _as_floats(x).where(~erased, self.value))}


@dataclass(frozen=True, kw_only=True)
class Color(Augmentation):
    """Scales a picture's brightness, contrast and saturation, each by its own factor from 1 − s to 1 + s."""

    brightness: Chance = 0.2
    """The s for the distance from black."""
    contrast: Chance = 0.2
    """The s for the distance from the picture's mean grey."""
    saturation: Chance = 0.2
    """The s for the distance from each pixel's own grey. A grey picture has none."""

    def apply(self, pictures: Tensors, draws: Sequence[Tensor]) -> Tensors:
        x = _as_floats(pictures["x"])
        brightness, contrast, saturation = (
            _between(1 - spread, 1 + spread, draw).astype(x.dtype).reshape(-1, 1, 1, 1)
            for spread, draw in zip((self.brightness, self.contrast, self.saturation), draws, strict=False)
        )
        if x.shape[1] == len(_LUMINANCE):
            grey = sum((x[:, c : c + 1] * weight for c, weight in enumerate(_LUMINANCE)), as_tensor(0))
        else:
            grey = x.mean(1, keepdims=True)
        mean = grey.mean((2, 3), keepdims=True)
        changed = (mean + (grey + (x - grey) * saturation - mean) * contrast) * brightness
        return pictures | {"x": _like(pictures["x"], changed)}


@dataclass(frozen=True, kw_only=True)
class PictureSource(Source, abstract=True):
    """A source whose `x` may be pictures."""

    augment: tuple[Augmentation, ...] = ()
    """Random changes to the pictures in `x`, made in this order, anew at each step and in training alone."""


def check_augmentations(augmentations: Sequence[Augmentation], rows: Mapping[str, Shape]) -> None:
    """Refuse augmentations that do not fit a batch whose fields have rows of these shapes."""
    shape = rows.get("x")
    if shape is None:
        raise ArgumentError("augment", f"changes the pictures in `x`, and the model reads {listed(rows)}")
    if len(shape) not in (2, 3) or (len(shape) == 3 and shape[2] <= 4 < shape[0]):
        expected = "[channels, height, width] or [height, width]"
        raise ArgumentError("augment", f"needs pictures of {expected}, and a row of `x` is {list(shape)}")
    for index, augmentation in enumerate(augmentations):
        try:
            augmentation.check_picture(*(1, *shape)[-3:])
        except ArgumentError as error:
            raise ArgumentError(f"augment.{index}.{error.key}", error.problem) from None
        for name, other in rows.items():
            is_picture = sum(size > 1 for size in other) > 1 or other == (math.prod(shape[-2:]),)
            if augmentation.moves_pixels and is_picture and other[-2:] != shape[-2:]:
                problem = f"moves the pixels of `x`, and cannot move `{name}` with them: its rows are"
                advice = f"{list(other)}, and must end in the pictures' {list(shape[-2:])}"
                raise ArgumentError(f"augment.{index}", f"{problem} {advice}")


def augment(augmentations: Sequence[Augmentation], fields: Tensors) -> Tensors:
    """The fields of a batch after each augmentation in turn."""
    rows, size = len(fields["x"]), fields["x"].shape[-2:]
    pictures = {
        name: field.reshape(rows, -1, *size)
        for name, field in fields.items()
        if field.ndim > 2 and field.shape[-2:] == size
    }
    with scope("augment"):
        for index, augmentation in enumerate(augmentations):
            draws = rand((rows, _DRAWS), FLOAT64, _FIRST_SITE + index)
            pictures = augmentation.apply(pictures, [draws[:, each : each + 1] for each in range(_DRAWS)])
    return fields | {name: picture.reshape(fields[name].shape) for name, picture in pictures.items()}


def _resampled(pictures: Tensors, sources: Mapping[int, Tensor]) -> Tensors:
    """Along each axis in `sources`, read each pixel from its place in [rows, size]. Outside lies 0.

    A picture is interpolated, and whole-number labels take the nearest pixel's. Either is a product with a
    small matrix for each row, so a row stays on its device, which a gather would not promise.
    """
    results = {}
    for name, picture in pictures.items():
        values, is_label = _as_floats(picture), name != "x" and picture.dtype.kind != "f"
        for axis, places in sources.items():
            read = (places + 0.5).floor() if is_label else places
            distances = read.astype(values.dtype)[..., None] - arange(places.shape[1]).astype(values.dtype)
            product = "nih,nchw->nciw" if axis == 2 else "niw,nchw->nchi"
            values = einsum(product, (1 - distances.abs()).relu(), values)
        results[name] = _like(picture, values)
    return results


def _places(count: int) -> Tensor:
    return arange(count).astype(FLOAT64)


def _between(least: float, most: float, draw: Tensor) -> Tensor:
    return least + (most - least) * draw


def _as_floats(picture: Tensor) -> Tensor:
    return picture if picture.dtype.kind == "f" else picture.astype(context.default_float)


def _like(picture: Tensor, values: Tensor) -> Tensor:
    """Changed values in the picture's own type, which the model also meets outside training."""
    if picture.dtype.kind != "f":
        values = (values + 0.5).floor()
    return (values.clamp(0, 255) if picture.dtype == UINT8 else values).astype(picture.dtype)
