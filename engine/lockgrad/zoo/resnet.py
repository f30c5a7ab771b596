"""ResNet (arXiv 1512.03385), with basic or bottleneck blocks, as a classifier of pictures."""

from collections.abc import Mapping
from typing import ClassVar

from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn import BatchNorm, Conv2d, Linear, MaxPool2d, Module, Pool, Sequential
from lockgrad.zoo.family import Family, Job, Settings
from lockgrad.zoo.pixels import PixelScale

_BOTTLENECK_REDUCTION = 4


class NormedConvolution(Module):
    """A convolution that keeps the picture's size but for its stride, and then a batch norm."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        self.convolution = Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self.normalization = BatchNorm(outputs, unbiased=True)

    def forward(self, x: Tensor) -> Tensor:
        normed: Tensor = self.normalization(self.convolution(x))
        return normed


class Block(Module):
    """A few convolutions, whose result is added to their input. A shortcut gives that the result's shape."""

    def __init__(self, settings: Settings, inputs: int, outputs: int, stride: int) -> None:
        if settings.choice("layer_type", "bottleneck", "basic") == "basic":
            self.layer = [
                NormedConvolution(inputs, outputs, 3, stride),
                NormedConvolution(outputs, outputs, 3),
            ]
        else:
            narrow = outputs // _BOTTLENECK_REDUCTION
            first, second = (stride, 1) if settings.get("downsample_in_bottleneck") else (1, stride)
            self.layer = [
                NormedConvolution(inputs, narrow, 1, first),
                NormedConvolution(narrow, narrow, 3, second),
                NormedConvolution(narrow, outputs, 1),
            ]
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = None if keeps_shape else NormedConvolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        change = x
        for convolution in self.layer[:-1]:
            change = convolution(change).relu()
        total: Tensor = self.layer[-1](change) + (x if self.shortcut is None else self.shortcut(x))
        return total.relu()


class ResNet(Family):
    """A `stem`, `stages` of blocks that each halve the picture, and a `classifier` of the mean pixel."""

    job = Job.PICTURES
    architecture = "ResNetForImageClassification"
    prefix = "resnet."
    renames: ClassVar[Mapping[str, str]] = {
        r"^stem\.": "resnet.embedder.embedder.",
        r"^stages\.(\d+)\.": r"resnet.encoder.stages.\1.layers.",
        r"^classifier\.": "classifier.1.",
    }
    output_layer = "classifier"

    def __init__(self, settings: Settings, outputs: int) -> None:
        settings.choice("hidden_act", "relu")
        width, widths, depths = settings["embedding_size"], settings["hidden_sizes"], settings["depths"]
        if len(widths) != len(depths):
            raise ArgumentError("model", "its config.json must have as many `depths` as `hidden_sizes`")
        self.pixels = PixelScale(settings)
        self.stem = NormedConvolution(3, width, 7, stride=2)
        self.stem_pool = MaxPool2d(3, stride=2, padding=1)
        self.stages: list[Sequential] = []
        for wider, depth in zip(widths, depths, strict=True):
            stride = 2 if self.stages or settings.get("downsample_in_first_stage") else 1
            first = Block(settings, width, wider, stride)
            self.stages.append(
                Sequential(first, *(Block(settings, wider, wider, 1) for _ in range(depth - 1)))
            )
            width = wider
        self.pool = Pool("mean")
        self.classifier = Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # The ReLU and the maximum commute, and after the pool there is a quarter of the pixels.
        x = self.stem_pool(self.stem(self.pixels(x))).relu()
        for stage in self.stages:
            x = stage(x)
        scores: Tensor = self.classifier(self.pool(x))
        return scores
