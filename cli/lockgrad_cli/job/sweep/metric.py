"""The metric that ranks a sweep: the runs' loss if it means the same in all, or else one that does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lockgrad_cli.data import Dataset
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.baseline import baseline_guess, baseline_metrics
from lockgrad_cli.job.training import Training
from lockgrad_cli.job.validation import Validation, metric_names
from lockgrad_cli.runs import RunFolder
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX

TRAINING_PREFIX = "train_"
"""Of a metric that is measured on the training rows, since some of the runs do not validate."""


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
    validate = all(run.loss_name == "val_loss" for run in runs)
    return (VALIDATION_PREFIX if validate else TRAINING_PREFIX) + first.measure


def measure_on_training_rows(path: Path, dataset: Dataset) -> None:
    """Adds `train_accuracy` or `train_rmse` to a finished run's summary, with its baseline."""
    from lockgrad_cli.job.inference.trained import Trained  # Few sweeps need it.

    with RunFolder.open(path).lock() as folder:
        run, summary, encoding, rows = (
            Trained.open(path),
            folder.read_summary(),
            dataset.encoding,
            dataset.training,
        )
        metrics = Validation(run.config, run.model, encoding, rows, run.settings).run()
        ((name, baseline),) = baseline_metrics(encoding, baseline_guess(encoding, rows), rows).items()
        final = summary.final | {TRAINING_PREFIX + name: metrics[name]}
        baselines = summary.baseline | {TRAINING_PREFIX + name: baseline}
        folder.write_summary(replace(summary, final=final, baseline=baselines))
