"""Reading, checking and writing a job's config."""

from lockgrad_cli.config.derived import scheduled_rate, with_filled_scheduler
from lockgrad_cli.config.document import ConfigError, Problem
from lockgrad_cli.config.dump import to_tree
from lockgrad_cli.config.effects import idle_warnings, refuse_idle
from lockgrad_cli.config.load import load_config, parse_config
from lockgrad_cli.config.networks import (
    EnsembleNetwork,
    GanNetwork,
    NetworkConfig,
    PretrainedNetwork,
    PythonNetwork,
    SequentialNetwork,
)
from lockgrad_cli.config.sections import JobConfig, Parallel

__all__ = [
    "ConfigError",
    "EnsembleNetwork",
    "GanNetwork",
    "JobConfig",
    "NetworkConfig",
    "Parallel",
    "PretrainedNetwork",
    "Problem",
    "PythonNetwork",
    "SequentialNetwork",
    "idle_warnings",
    "load_config",
    "parse_config",
    "refuse_idle",
    "scheduled_rate",
    "to_tree",
    "with_filled_scheduler",
]
