"""The sections that all recipes for a pretrained model share: its network, optimizer and scheduler."""

from pathlib import Path
from typing import Any

from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.init.recipe import Commented
from lockgrad_cli.model.pretrained import family_for, settings_of

LORA_RANK = 8
SCHEDULER = Commented(
    {"type": "one_cycle_lr", "phase_pct": 0.1, "end_learning_rate": 0}, "a warm-up, then a fall to zero"
)


def parameter_count(files: ModelFiles) -> int:
    module = family_for(files)(settings_of(files), 1)
    return sum(parameter.spec.size for parameter in module.parameters())


def pretrained_network(files: ModelFiles, *, adapts: bool, targets: str | None = None) -> dict[str, Any]:
    model = Path(files.name) if files.is_folder else str(files.name)
    network: dict[str, Any] = {"type": "pretrained", "model": model}
    if files.revision:
        network["revision"] = files.revision
    if adapts:
        lora = {"rank": LORA_RANK, "targets": [targets]} if targets else {"rank": LORA_RANK}
        network["lora"] = Commented(lora, "trains small adapters; null tunes every weight")
    return network


def optimizer(rate: float) -> dict[str, Any]:
    return {"type": "adamw", "learning_rate": rate, "grad_clip": {"type": "global_norm", "clip_norm": 1.0}}


def short_name(files: ModelFiles) -> str:
    """The model's name for a title, without the path to its folder."""
    return Path(files.name).name if files.is_folder else str(files.name)
