"""Cross-validation: training a job once for each fold, and scoring it on the fold that it never saw."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Rows
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.distributed.devices import require_runnable
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS
from lockgrad_cli.inference.evaluation import Evaluation, evaluate_rows
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.launcher.run import (
    RunOnRanks,
    check_for_this_machine,
    load_new_run,
    preflight_new_run,
    starts_own_ranks,
)
from lockgrad_cli.runs.files import temporary_folder
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.run import new_run


@dataclass(frozen=True)
class FoldResult:
    """One round of cross-validation."""

    training_rows: int
    weights: str
    """The file of weights that was scored: the best if the job validates, and otherwise the last."""
    evaluation: Evaluation


def run_fold(config: JobConfig, fold: HeldOutFold, observer: Observer, interrupt: Interrupt) -> FoldResult:
    """Train the job in a temporary folder on the rows that a fold leaves, and score it on the fold.

    The job's own validation, which picks the best weights, takes its share of the rows that are left.
    """
    config = dataclasses.replace(config, name=f"fold {fold.index + 1} of {fold.count}")
    on_ranks = starts_own_ranks(config, SINGLE_PROCESS)
    require_runnable(config)
    with temporary_folder() as place:
        out = place / "run"
        with interrupt.at_once():
            dataset = load_data(config, test_fold=fold)
        if on_ranks:
            with interrupt.at_once():
                check_for_this_machine(config, dataset).check_initial_weights()
                ranks = RunOnRanks(config.parallel.devices, observer, interrupt)
                ranks.train(partial(load_new_run, config, out, test_fold=fold))
        else:
            with interrupt.at_once():
                run = new_run(config, dataset, out, observer, SINGLE_PROCESS, preflight_new_run)
            with run.folder:
                run.train(observer, interrupt)
        test, encoding = dataset.test, dataset.encoding
        assert test is not None
        # Without the fold field, all of an ensemble's members predict, as they do for new data.
        fields = test.gather(name for name in test.fields if name != encoding.fold_field)
        with interrupt.at_once():
            trained = TrainedModel.open(out)
            evaluation = evaluate_rows(trained, Rows(fields, prebatched=encoding.prebatched))
    # By time an ensemble has one fold, which all its members hold out.
    unused = len(dataset.validation or ()) if encoding.folds == 1 else 0
    return FoldResult(len(dataset.training) - unused, trained.weights_path.name, evaluation)


def summarize(results: Sequence[FoldResult]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The mean and the sample standard deviation of each figure, over the folds in which it is defined."""
    figures = [result.evaluation.figures() for result in results]
    means, deviations = {}, {}
    for name in figures[0]:
        values = [each[name] for each in figures if each[name] is not None and not math.isnan(each[name])]
        means[name] = statistics.fmean(values) if values else None
        is_measurable = len(values) > 1 and all(map(math.isfinite, values))
        deviations[name] = statistics.stdev(values) if is_measurable else None
    return means, deviations
