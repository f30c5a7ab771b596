"""Finding idle settings: those that other settings leave without effect.

The keys that only say how a job runs (`threads`, `cuda`, `shard` and the like) are not among them: they
change no result, and one config must serve every machine.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lockgrad.errors import ArgumentError
from lockgrad.optim import Adam, Lamb, Optimizer
from lockgrad.optim.schedulers import CyclicLR, Scheduler
from lockgrad.optim.schedulers.base import RunInfo
from lockgrad_cli.config.derived import scheduled_rate, scheduler_for
from lockgrad_cli.config.document import ConfigError, Entry, Origin, Problem
from lockgrad_cli.config.dump import to_tree
from lockgrad_cli.config.hints import keys_of
from lockgrad_cli.config.networks import PretrainedNetwork, PythonNetwork
from lockgrad_cli.config.overrides import origin_of
from lockgrad_cli.config.sections import JobConfig
from lockgrad_cli.runs.dotted import dotted_values
from lockgrad_cli.runs.folder import RunFolder

Idle = Iterator[tuple[str, str]]
"""Keys, each with why it would have no effect, and what to do about that."""


def refuse_idle(configs: Sequence[JobConfig], overrides: Iterable[str]) -> None:
    """Refuse a setting that has no effect in any of these configs: one job's, or those of a sweep's trials.

    It is refused if it came from `--set`, or if it is a key in the file that seems to set the learning rate.
    """
    typed = set(map(origin_of, overrides))
    first, *others = (_idle_settings(config, typed) for config in configs)
    everywhere = [problem for key, problem in first.items() if all(key in each for each in others)]
    if refused := [each for each in everywhere if each.origin in typed or _misleads(configs[0], each)]:
        raise ConfigError(refused)


def idle_warnings(config: JobConfig) -> list[str]:
    """A warning for each key in the config file that has no effect, but that `refuse_idle` lets pass."""
    return [f"{problem}." for problem in _idle_settings(config, set()).values() if problem.origin.line]


def belongs_to_run(config: JobConfig) -> bool:
    """Whether this is the config in a run's folder, which must always open."""
    return RunFolder(config._document.origin.folder).summary_path.is_file()


def _misleads(config: JobConfig, problem: Problem) -> bool:
    """Whether an idle key in the file is about the learning rate, and other keys in the file override it."""
    document = config._document
    if belongs_to_run(config):
        return False
    if problem.key == "optimizer":
        displacing = document.find("network")
    elif problem.key == "optimizer.learning_rate" or problem.key.startswith("scheduler."):
        displacing = document.find("scheduler")
    else:
        return False
    return displacing is not None and all(origin.line for origin in (problem.origin, *_origins(displacing)))


def _idle_settings(config: JobConfig, typed: set[Origin]) -> dict[str, Problem]:
    problems = {}
    for key, reason in _idle_keys(config):
        entry = config._document.find(key)
        if entry is None or entry.value is None:
            continue
        origin = next((each for each in _origins(entry) if each in typed), None)
        # A saved config spells out every default, and most defaults mean "off", which needs no effect.
        if not _has_default(config, key) or (origin and key.endswith(("learning_rate", "batch_size"))):
            problems[key] = Problem(origin or entry.origin, key, f"has no effect, since {reason}")
    return problems


def _origins(entry: Entry) -> Iterator[Origin]:
    yield entry.origin
    for child in entry.children().values():
        yield from _origins(child)


def _has_default(config: JobConfig, key: str) -> bool:
    *above, name = key.split(".")
    section: Any = config
    for part in above:
        section = getattr(section, part)
    return bool(getattr(section, name) == keys_of(section.__class__)[name].default())


def _idle_keys(config: JobConfig) -> Idle:
    data: Any = config.data
    if data.validation is None and not config.draws_folds:
        yield "train.validate_every", "nothing is validated; add `data.validation`"
    if getattr(data, "prebatched", False):
        yield "data.batch_size", "the data is `prebatched`; remove one of the two keys"
    if config.network.init_from is None and not isinstance(config.network, PretrainedNetwork):
        yield "network.reinitialize", "all weights start fresh; add `network.init_from`"
    if "optimizer" not in config.optimizers:
        yield "optimizer", "both networks have their own; remove it, and set theirs"
    for key, optimizer in config.optimizers.items():
        yield from _idle_in_optimizer(config, key, optimizer)
    if config.scheduler is None:
        yield "scheduler_defaults", "there is no `scheduler`; add one, or remove this key"
    else:
        yield from _idle_rate(config, config.scheduler)
        yield from _idle_in_scheduler("scheduler", config.scheduler)


def _idle_in_optimizer(config: JobConfig, key: str, optimizer: Optimizer) -> Idle:
    decay_key = f"{key}.{'lamb_' * isinstance(optimizer, Lamb)}weight_decay"
    group_decays = [each.weight_decay for each in optimizer.groups if each.weight_decay is not None]
    if not optimizer.decay and not any(group_decays):
        yield f"{key}.no_decay", f"nothing decays; set `{decay_key}`"
    elif isinstance(optimizer, Lamb) and optimizer.decay and not optimizer.no_decay and all(group_decays):
        yield f"{key}.always_adapt", f"every step is scaled already while `{decay_key}` is above 0"
    if isinstance(optimizer, Adam) and not isinstance(config.network, PythonNetwork):
        values = dotted_values("network", to_tree(config.network))
        if not any(name.endswith(".sparse") and value for name, value in values):
            yield f"{key}.lazy_mode", "no embedding has `sparse: true`; set that, or remove this key"


def _idle_rate(config: JobConfig, scheduler: Scheduler) -> Idle:
    if list(config.optimizers) != ["optimizer"]:
        return  # The rates of several optimizers still give the ratio between them.
    rate, key = scheduled_rate(config), "scheduler"
    try:
        if scheduler_for(config, RunInfo(rate, 1, 1)) != scheduler_for(config, RunInfo(2 * rate + 1, 1, 1)):
            return
    except ArgumentError:
        return  # Another rate does not even fit the scheduler's other arguments.
    while isinstance(own := getattr(scheduler, "learning_rate", None), Scheduler):
        scheduler, key = own, f"{key}.learning_rate"
    if own is None:
        name = "values" if hasattr(scheduler, "values") else "max_learning_rate"
        advice = f"remove it, and set `{key}.{name}`"
        yield "optimizer.learning_rate", f"the scheduler has rates of its own; {advice}"
    elif own != rate:
        advice = f"set only one of the two: with `{key}.learning_rate` null, it starts from the optimizer's"
        yield "optimizer.learning_rate", f"the scheduler has its own rate of {own:g}; {advice}"


def _idle_in_scheduler(key: str, scheduler: Scheduler) -> Idle:
    if isinstance(inner := getattr(scheduler, "learning_rate", None), Scheduler):
        yield from _idle_in_scheduler(f"{key}.learning_rate", inner)
    elif scheduler.watches not in (None, "loss") and scheduler.interval == "epoch":
        yield f"{key}.interval", f"`{scheduler.watches}` is read at each validation; remove it"
    elif isinstance(scheduler, CyclicLR) and scheduler.scale_fn is not None:
        for name in ("mode", "exp_gamma"):
            yield f"{key}.{name}", "`scale_fn` takes its place; remove it"
    elif isinstance(scheduler, CyclicLR):
        yield f"{key}.scale_mode", "there is no `scale_fn`; remove it"
        if scheduler.mode != "exp_range":
            yield f"{key}.exp_gamma", f"it needs `{key}.mode: exp_range`"
