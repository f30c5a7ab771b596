"""`Family`: an architecture whose weights and `config.json` come in the format of transformers."""

import enum
import importlib
import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from lockgrad.errors import ArgumentError
from lockgrad.messages import quoted
from lockgrad.nn import Linear, Module

FAMILIES = {
    "bert": "bert.Bert",
    "distilbert": "distilbert.DistilBert",
    "roberta": "roberta.Roberta",
    "xlm-roberta": "roberta.XlmRoberta",
    "resnet": "resnet.ResNet",
    "vit": "vit.ViT",
    "gpt2": "gpt2.GPT2",
    "llama": "llama.Llama",
}
"""By the `model_type` in `config.json`, the family's module in this package and its class."""


class Job(enum.StrEnum):
    """What a family is fine-tuned for."""

    TEXTS = "texts"
    PICTURES = "pictures"
    LANGUAGE = "language"


class Settings(dict[str, Any]):
    """A model's `config.json`. A setting that is missing, or that the family lacks, is refused by name.

    A model of pictures also has its `preprocessor_config.json` here, under the key `preprocessor`.
    """

    def __missing__(self, key: str) -> Any:
        raise ArgumentError("model", f"its config.json lacks `{key}`")

    def choice(self, key: str, *supported: Any) -> Any:
        """The setting, which must be one of these. The first stands for a setting that is left out."""
        value = self.get(key, supported[0])
        if value not in supported:
            found, known = json.dumps(value), " or ".join(map(json.dumps, supported))
            raise ArgumentError("model", f"its config.json has `{key}: {found}`; only {known} is supported")
        return value


class Family(Module):
    """A pretrained architecture with a head. The arguments of `forward` name the fields that it reads."""

    job: ClassVar[Job]
    architecture: ClassVar[str]
    """The class in transformers that has the same tensors, such as `BertForSequenceClassification`."""
    prefix: ClassVar[str]
    """What starts the body's names in that class's files, such as `bert.`. A bare body's files omit it."""
    renames: ClassVar[Mapping[str, str]] = {}
    """Regular expressions and their replacements, applied in order, that turn our names into the files'."""
    output_layer: ClassVar[str | None] = None
    """The `Linear` that gives a score for each class. It is kept only if its labels are the data's."""
    head_layers: ClassVar[tuple[str, ...]] = ()
    """Other layers that a folder may lack, such as a pooler. They then start fresh, and train under LoRA."""
    lora_targets: ClassVar[tuple[str, ...]] = ()
    """Patterns for the `Linear` layers that LoRA adapts by default, such as `layers.*.query`."""
    stores_outputs_first: ClassVar[bool] = True
    """Whether the files hold a linear layer's weight as [out, in], where ours is [in, out]."""

    def __init__(self, settings: Settings, outputs: int) -> None:
        """`outputs` is the width of the output layer. A language model's is its vocabulary's."""

    def stored_name(self, name: str) -> str:
        """What the files call one of our tensors."""
        for pattern, replacement in self.renames.items():
            name = re.sub(pattern, replacement, name)
        return name

    def transposed(self) -> set[str]:
        """Our names of the matrices that the files hold transposed."""
        linear = (name for name, module in self.named_modules().items() if isinstance(module, Linear))
        return {f"{name}.weight" for name in linear if self.stores_outputs_first}


def family_of(settings: Settings) -> type[Family]:
    model_type = str(settings["model_type"])
    if model_type not in FAMILIES:
        problem = f"its architecture is {quoted(model_type)}; those supported are {', '.join(FAMILIES)}"
        raise ArgumentError("model", problem)
    settings.choice("quantization_config", None)
    module, _, name = FAMILIES[model_type].partition(".")
    family: type[Family] = getattr(importlib.import_module(f"lockgrad.zoo.{module}"), name)
    return family
