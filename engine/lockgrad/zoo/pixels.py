"""`PixelScale`: pictures in 0..1 on the scale that a pretrained model was trained with."""

from typing import Any

import numpy as np

from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import Module
from lockgrad.zoo.family import Settings

_CHANNELS, _WHITE = 3, 255


class PixelScale(Module):
    """The rescaling, means and deviations of `preprocessor_config.json`.

    They are applied within the model, so that pictures are held as bytes and augmented as any others are.
    """

    def __init__(self, settings: Settings) -> None:
        settings.choice("num_channels", _CHANNELS)
        keys = settings.get("preprocessor")
        if keys is None:
            raise ArgumentError("model", "it has no preprocessor_config.json, to say how pictures are scaled")
        rescales, normalizes = keys.get("do_rescale", True), keys.get("do_normalize", True)
        factor = _per_channel(keys, "rescale_factor", 1 / _WHITE) if rescales else np.ones(_CHANNELS)
        mean = _per_channel(keys, "image_mean", 0.5) if normalizes else np.zeros(_CHANNELS)
        deviation = _per_channel(keys, "image_std", 0.5) if normalizes else np.ones(_CHANNELS)
        if not deviation.all():
            raise ArgumentError("model", "its preprocessor_config.json has a zero in `image_std`")
        self.factor = tuple((_WHITE * factor / deviation).tolist())
        self.offset = tuple((-mean / deviation).tolist())

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.shape[1] != _CHANNELS:
            raise ShapeError(f"this model takes pictures of [batch, 3, height, width], not {list(x.shape)}")
        factor, offset = (
            Tensor(np.reshape(each, (-1, 1, 1)), x.dtype) for each in (self.factor, self.offset)
        )
        return x * factor + offset


def _per_channel(keys: dict[str, Any], key: str, default: float) -> np.ndarray[Any, np.dtype[np.float64]]:
    value = keys.get(key, default)
    values = value if isinstance(value, list) else [value] * _CHANNELS
    if len(values) != _CHANNELS or not all(isinstance(each, int | float) for each in values):
        raise ArgumentError("model", f"`{key}` in its preprocessor_config.json must be one number, or three")
    return np.array(values, np.float64)
