"""The `network` section of a recipe for a pretrained model."""

from typing import Any

from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.init.recipe import Commented
from lockgrad_cli.model.pretrained import family_for, settings_of


def parameter_count(files: ModelFiles) -> int:
    module = family_for(files)(settings_of(files), 1)
    return sum(parameter.spec.size for parameter in module.parameters())


def pretrained_network(files: ModelFiles, lora_rank: int | None = None) -> dict[str, Any]:
    network: dict[str, Any] = {"type": "pretrained", "model": str(files.name)}
    if files.revision:
        network["revision"] = files.revision
    if lora_rank:
        network["lora"] = Commented({"rank": lora_rank}, "trains small adapters; null tunes every weight")
    return network
