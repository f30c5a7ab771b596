"""What a job minimizes. Each objective is one file, and `build_objective` picks the one for a config."""

from lockgrad.core.context import default_float
from lockgrad.core.random import seed
from lockgrad_cli.config import GanNetwork, JobConfig
from lockgrad_cli.data import Encoding
from lockgrad_cli.model.build import batch_fields
from lockgrad_cli.train.objectives.base import Objective
from lockgrad_cli.train.objectives.gan import Gan
from lockgrad_cli.train.objectives.supervised import Supervised


def build_objective(config: JobConfig, encoding: Encoding) -> Objective:
    """The job's objective with its seeded model. Nothing is allocated, and no data or weights are read."""
    fields = batch_fields(encoding, config.data.batch_size)
    seed(config.seed)
    with default_float(config.dtype), config.blame():
        if isinstance(config.network, GanNetwork):
            return Gan(config.network, fields, config.dtype)
        assert config.loss is not None
        return Supervised(config.network, config.loss, encoding, fields, config.dtype)
