"""What a job minimizes. Each objective is one file, and `build_objective` picks the one for a config."""

from lockgrad.core.context import default_float
from lockgrad.core.random import seed
from lockgrad.errors import ArgumentError
from lockgrad_cli.config import EnsembleNetwork, GanNetwork, JobConfig
from lockgrad_cli.config.effects import belongs_to_run
from lockgrad_cli.data import Encoding, TokenEncoding
from lockgrad_cli.model.build import batch_fields
from lockgrad_cli.model.python_source import loss_method
from lockgrad_cli.train.objectives.bagging import Bagging
from lockgrad_cli.train.objectives.base import Objective
from lockgrad_cli.train.objectives.gan import Gan
from lockgrad_cli.train.objectives.own_loss import OwnLoss
from lockgrad_cli.train.objectives.supervised import Supervised


def build_objective(config: JobConfig, encoding: Encoding) -> Objective:
    """The job's objective with its seeded model. Nothing is allocated, and no data or weights are read."""
    objective = _objective_of(config, encoding)
    objective.masks = masks = encoding.masks
    for name in objective.model.fields:
        if name in masks and masks[name] not in objective.model.fields:
            problem = f"`forward` reads `{name}`, whose rows are padded, so it must take `{masks[name]}` too"
            raise config.error("network.factory", f"{problem}: that is true at the real tokens")
    return objective


def _objective_of(config: JobConfig, encoding: Encoding) -> Objective:
    fields = batch_fields(encoding, config.data.batch_size)
    seed(config.seed)
    with default_float(config.dtype), config.blame():
        if isinstance(config.network, GanNetwork):
            return Gan(config.network, encoding, fields, config.dtype)
        if config.loss is None:
            return OwnLoss(config.network, encoding, fields, config.dtype)
        if isinstance(config.network, EnsembleNetwork):
            return Bagging(config.network, config.loss, encoding, fields, config.dtype)
        if isinstance(encoding, TokenEncoding):
            from lockgrad_cli.train.objectives.next_token import NextToken

            return NextToken(config.network, config.loss, encoding, fields, config.dtype)
        objective = Supervised(config.network, config.loss, encoding, fields, config.dtype)
        # A stored run may have a method of that name from before it had a meaning.
        if loss_method(objective.model.module) and not belongs_to_run(config):
            raise ArgumentError(
                "loss", "the model has its own `loss` method; remove this key, or rename that"
            )
        return objective
