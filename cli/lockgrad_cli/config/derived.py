"""Defaults that are derived from other settings. A saved config leaves them unset, to be derived again."""

import dataclasses
from typing import Any

from lockgrad.optim import Adam
from lockgrad.optim.schedulers import Scheduler
from lockgrad.optim.schedulers.base import RunInfo
from lockgrad.optim.schedulers.schedule import proposed_arguments
from lockgrad.specs.attention import Attention
from lockgrad_cli.config.dump import to_tree
from lockgrad_cli.config.networks import PretrainedNetwork
from lockgrad_cli.config.sections import JobConfig
from lockgrad_cli.data.text import Text
from lockgrad_cli.runs.dotted import dotted_values

FINE_TUNING_RATE = 5e-5


def with_derived(config: JobConfig, **sections: Any) -> JobConfig:
    """The config with these sections replaced. Each key that they newly set is marked as derived."""
    filled = {
        key
        for name, section in sections.items()
        for key in _keys(name, section) - _keys(name, getattr(config, name))
    }
    return dataclasses.replace(config, **sections, _derived=config._derived | filled)


def _keys(name: str, section: Any) -> set[str]:
    return {key for key, _ in dotted_values(name, to_tree(section))}


def scheduled_rate(config: JobConfig) -> float:
    """The rate that the scheduler starts from: that of the job's first optimizer."""
    return next(iter(config.optimizers.values())).learning_rate


def with_filled_scheduler(config: JobConfig, steps: int, steps_per_epoch: int) -> JobConfig:
    """The config with what its scheduler takes from the optimizer's rate and from the run's length."""
    if config.scheduler is None:
        return config
    with config.blame("scheduler"):
        scheduler = scheduler_for(config, RunInfo(scheduled_rate(config), steps, steps_per_epoch))
    return with_derived(config, scheduler=scheduler)


def scheduler_for(config: JobConfig, run: RunInfo) -> Scheduler:
    """The config's scheduler, with the arguments that were left out set for `run`."""
    scheduler = config.scheduler
    assert scheduler is not None
    proposal = proposed_arguments(scheduler.type_name, run.learning_rate, scheduler.advances_left(run) or 1)
    proposed = {key: value for key, value in proposal.items() if config.derives(f"scheduler.{key}")}
    return dataclasses.replace(scheduler, **proposed).filled(run)


def with_pretrained_defaults(config: JobConfig) -> JobConfig:
    """Give a pretrained model a batch that fits in memory, and a rate that does not wipe out its weights.

    Unlike derived values, these are saved, since a resumed run must keep them.
    """
    if not isinstance(config.network, PretrainedNetwork):
        return config

    def is_unset(key: str) -> bool:
        entry = config._document.find(key)
        return entry is None or entry.value is None

    data, optimizer = config.data, config.optimizer
    if is_unset("data.batch_size"):
        data = dataclasses.replace(data, batch_size=data.pretrained_batch_size)
    if isinstance(optimizer, Adam) and is_unset("optimizer.learning_rate") and not config.network.lora:
        optimizer = dataclasses.replace(optimizer, learning_rate=FINE_TUNING_RATE)
    return dataclasses.replace(config, data=data, optimizer=optimizer)


def with_causal_default(config: JobConfig) -> JobConfig:
    """Make attention causal by default on `text` data, where it must not see the next character."""
    if not isinstance(config.data, Text):
        return config
    return with_derived(config, network=_causal(config.network))


def _causal(part: Any) -> Any:
    if isinstance(part, Attention):
        return dataclasses.replace(part, causal=part.causal is not False)
    if isinstance(part, tuple):
        return tuple(map(_causal, part))
    if not dataclasses.is_dataclass(part) or isinstance(part, type):
        return part
    values = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.init}
    changed = {name: new for name, value in values.items() if (new := _causal(value)) != value}
    return dataclasses.replace(part, **changed) if changed else part
