"""The metric that ranks a sweep: the runs' loss if it means the same in all, or else one that does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lockgrad_cli.errors import InputError
from lockgrad_cli.job.training import Training
from lockgrad_cli.job.validation import metric_names


@dataclass(frozen=True, kw_only=True)
class Units:
    """What the meaning of a run's metrics depends on."""

    loss_name: str
    """`val_loss`, or else the training loss that would rank the run."""
    loss_scale: tuple[object, ...]
    """The loss function, the scale of its target, and the rows that it sums."""
    measure: str | None
    """`accuracy` or `rmse`, which depend on none of these."""
    target: object
    seed: int

    @classmethod
    def of(cls, training: Training) -> Self:
        config, encoding = training.config, training.dataset.encoding
        names = metric_names(config, encoding)
        validates = training.validation is not None and "loss" in names
        sums_batches = not validates and config.loss is not None and not config.loss.averages
        return cls(
            loss_name="val_loss" if validates else training.update.watched,
            loss_scale=(
                config.loss,
                f"{encoding.target_deviation:.6g}",
                sums_batches and training.order.width,
            ),
            measure=next((name for name in names if not name.endswith("loss")), None),
            target=getattr(config.data, "target", None) if "rmse" in names or "accuracy" in names else None,
            seed=config.seed,
        )


def shared_metric(runs: Sequence[Units]) -> str:
    """The name of a metric on which the runs can be compared. Raises `InputError` if there is none."""
    first, advice = runs[0], "sweep each of them on its own, with --set"
    if any(run.target != first.target for run in runs):
        raise InputError(f"the runs predict different targets, so no metric ranks them; {advice}")
    # A seed picks the training rows, and with them the target's scale, for every setting alike.
    scales = {run.seed: run.loss_scale for run in runs}
    if all(run.loss_name == first.loss_name and run.loss_scale == scales[run.seed] for run in runs):
        return first.loss_name
    if first.measure is None or any(run.measure != first.measure for run in runs):
        raise InputError(f"the runs' losses have different units, and they share no other metric; {advice}")
    return f"{'val' if all(run.loss_name == 'val_loss' for run in runs) else 'train'}_{first.measure}"
