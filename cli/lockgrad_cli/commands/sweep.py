"""`trainer sweep`."""

import contextlib
from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, force_option, job_argument, json_option, set_option
from lockgrad_cli.config import to_tree
from lockgrad_cli.display.sweep import print_schedules, print_sweep, sweep_observer
from lockgrad_cli.display.terminal import print_json, print_notes, print_warning
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.launcher.sweep import SweepObserver, run_trials
from lockgrad_cli.sweep.results import SweepFolder
from lockgrad_cli.sweep.space import SearchSpace
from lockgrad_cli.sweep.trials import Sweep, plan_sweep
from lockgrad_cli.train.interrupts import catching_interrupts

EXAMPLES = """\b
Examples:
  trainer sweep config.yaml --schedulers all
  trainer sweep config.yaml --schedulers all --dry-run
  trainer sweep config.yaml --optimizers sgd,adam --grid optimizer.lr=0.1,0.01
  trainer sweep config.yaml --grid data.batch_size=32,128 --seeds 5
"""


@click.command("sweep", epilog=EXAMPLES)
@job_argument
@click.option(
    "--schedulers", metavar="all|A,B", help="Schedulers to try, each fitted to the run's length and rate."
)
@click.option("--optimizers", metavar="all|A,B", help="Optimizers to try, at the job's rate and clipping.")
@click.option(
    "--grid", multiple=True, metavar="KEY=V1,V2", help="Values to try for any key. May be repeated."
)
@click.option("--seeds", type=click.IntRange(min=1), default=1, metavar="N", help="Run each with N seeds.")
@set_option
@click.option("--out", type=PATH, metavar="DIR", help="The folder. Default: one under runs/.")
@click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Runs at a time. Default: one per core."
)
@click.option("--dry-run", is_flag=True, help="Plot the schedules, and train nothing.")
@force_option
@json_option
def sweep_command(
    job: Path,
    schedulers: str | None,
    optimizers: str | None,
    grid: tuple[str, ...],
    seeds: int,
    overrides: tuple[str, ...],
    out: Path | None,
    jobs: int | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Run JOB once for each combination, and rank the runs.

    A run's score is the val_loss of the weights that `trainer predict` uses, or else its training loss.
    Runs whose losses have different units are ranked by their accuracy or RMSE.

    A run that fails stops no other. After an interruption, the same command finishes what is left.
    """
    if not (schedulers or optimizers or grid or seeds > 1 or dry_run):
        raise click.UsageError("say what to vary: --schedulers, --optimizers, --grid or --seeds")
    sweep = plan_sweep(job, overrides, SearchSpace.parse(schedulers, optimizers, grid, seeds))
    print_notes(*sweep.notes)
    for warning in sweep.warnings:
        print_warning(warning)
    if dry_run and as_json:
        print_json({"runs": [{"run": trial.name, "config": to_tree(trial.config)} for trial in sweep.trials]})
    elif dry_run:
        print_schedules(sweep)
    else:
        _run(sweep, SweepFolder(out, sweep, force=force), jobs, as_json)


def _run(sweep: Sweep, folder: SweepFolder, jobs: int | None, as_json: bool) -> None:
    observer = SweepObserver() if as_json else sweep_observer()
    with contextlib.closing(folder), catching_interrupts() as interrupt:
        ranking = run_trials(sweep, folder.path, jobs, observer, interrupt)
        folder.write_results(rows := ranking.rows())
    if as_json:
        name = ranking.best and ranking.best.trial.name
        print_json({"folder": str(folder.path), "metric": sweep.metric, "best": name, "runs": rows})
    else:
        print_sweep(ranking, folder)
    if interrupt.signal_number:
        raise click.exceptions.Exit(128 + interrupt.signal_number)
    if ranking.best is None:
        raise TrainerError("no run of the sweep finished")
