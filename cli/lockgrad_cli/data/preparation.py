"""How a pretrained model's `preprocessor_config.json` resizes and crops pictures, as transformers reads it.

The same file's means and deviations are applied within the model, by `lockgrad.zoo.pixels`.
"""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from lockgrad.errors import ArgumentError
from lockgrad_cli.data.model_files import PREPROCESSOR, ModelFiles
from lockgrad_cli.errors import InputError

# From this side up, ConvNeXt's processor stretches a picture to the square instead of cropping it.
_FIRST_STRETCHED_SIDE = 384
_MOST_SCALED_PIXELS = 1 << 24


@dataclass(frozen=True)
class Resizing:
    """Stretches a picture to `size`; or scales its shorter side to `shorter_side`, and crops the middle."""

    size: tuple[int, int]
    """The height and the width."""
    resampling: Image.Resampling
    shorter_side: int | None = None

    def __call__(self, picture: Image.Image) -> Image.Image:
        height, width = self.size
        if self.shorter_side is None:
            return picture.resize((width, height), self.resampling)
        across, down = (int(self.shorter_side * side / min(picture.size)) for side in picture.size)
        left, top = (across - width) // 2, (down - height) // 2
        right, bottom = left + width, top + height
        if across * down <= _MOST_SCALED_PIXELS:
            return picture.resize((across, down), self.resampling).crop((left, top, right, bottom))
        # All of a long, thin strip might not fit the memory. Scaling its middle alone only rounds otherwise.
        x, y = picture.width / across, picture.height / down
        return picture.resize((width, height), self.resampling, (left * x, top * y, right * x, bottom * y))


def resizing_of(files: ModelFiles) -> Resizing:
    keys = files.json(PREPROCESSOR)
    for key, supported in (("do_resize", True), ("do_center_crop", False), ("do_pad", False)):
        if keys.get(key) not in (None, supported):
            raise _unsupported(files, key)
    crops = _processor(files) == "ConvNext"
    try:
        resampling = Image.Resampling(keys.get("resample", 3 if crops else 2))
    except ValueError:
        raise _unsupported(files, "resample") from None
    match keys.get("size", _FIRST_STRETCHED_SIDE if crops else 224):
        case int(side) | {"shortest_edge": int(side)} if crops and 0 < side < _FIRST_STRETCHED_SIDE:
            share = keys.get("crop_pct") or 224 / 256
            if not isinstance(share, int | float) or not 0.1 <= share <= 1:
                raise _unsupported(files, "crop_pct")
            return Resizing((side, side), resampling, int(side / share))
        case {"shortest_edge": int(side)} if crops and side > 0:
            return Resizing((side, side), resampling)
        case int(side) if side > 0:
            return Resizing((side, side), resampling)
        case [int(height), int(width)] | {"height": int(height), "width": int(width)} if not crops:
            if min(height, width) > 0:
                return Resizing((height, width), resampling)
    raise _unsupported(files, "size")


def with_size(files: ModelFiles, size: tuple[int, ...]) -> ModelFiles:
    """The files of the same model for pictures of another size, which an export then passes on."""
    if size == (own := resizing_of(files).size):
        return files
    if "image_size" in files.config:
        raise ArgumentError("size", f"{files.name} takes only pictures of {own[0]}×{own[1]}; remove this key")
    sides = {"height": size[0], "width": size[1]}
    if _processor(files) == "ConvNext":
        if size[0] != size[1]:
            raise ArgumentError("size", f"must be one number, as {files.name} prepares square pictures")
        sides = {"shortest_edge": size[0]}
    return replace(
        files,
        texts=files.texts | {PREPROCESSOR: json.dumps(files.json(PREPROCESSOR) | {"size": sides}, indent=2)},
    )


def _processor(files: ModelFiles) -> str:
    """Whose image processor the model has: `ConvNext`, which is also ResNet's, or `ViT`."""
    keys = files.json(PREPROCESSOR)
    key = next((key for key in ("image_processor_type", "feature_extractor_type") if keys.get(key)), None)
    if key is None:
        return "ConvNext" if files.config.get("model_type") == "resnet" else "ViT"
    if found := re.fullmatch("(ConvNext|ViT)(FeatureExtractor|ImageProcessor(Fast|Pil)?)", str(keys[key])):
        return found[1]
    raise _unsupported(files, key)


def _unsupported(files: ModelFiles, key: str) -> InputError:
    value: Any = files.json(PREPROCESSOR).get(key)
    return InputError(
        f"{PREPROCESSOR} of the model {files.name} has `{key}: {json.dumps(value)}`, which is not supported"
    )
