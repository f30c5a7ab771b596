"""`trainer sweep`."""

import contextlib
from pathlib import Path

import click

from lockgrad.messages import counted
from lockgrad_cli.commands.options import PATH, force_option, job_argument, json_option, set_option
from lockgrad_cli.config import to_tree
from lockgrad_cli.display.sweep import print_ranges, print_schedules, print_sweep, sweep_observer
from lockgrad_cli.display.terminal import print_json, print_line, print_notes, print_warning
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.launcher.sweep import SweepObserver, run_trials
from lockgrad_cli.sweep.ranges import Range
from lockgrad_cli.sweep.results import SweepFolder
from lockgrad_cli.sweep.search import Search
from lockgrad_cli.sweep.space import SearchSpace
from lockgrad_cli.sweep.trials import Sweep, plan_sweep
from lockgrad_cli.train.interrupts import catching_interrupts

EXAMPLES = """\b
Examples:
  trainer sweep config.yaml --schedulers all
  trainer sweep config.yaml --schedulers all --dry-run
  trainer sweep config.yaml --optimizers sgd,adam --grid optimizer.lr=0.1,0.01
  trainer sweep config.yaml --grid data.batch_size=32,128 --seeds 5
  trainer sweep config.yaml --trials 30 --range optimizer.lr=1e-4..1e-1 --range data.batch_size=32,128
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
@click.option(
    "--trials", type=click.IntRange(min=1), metavar="N", help="Search with N runs, in place of trying all."
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="KEY=LOW..HIGH",
    help="Numbers for --trials to draw from, or choices as KEY=V1,V2. May be repeated.",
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
    trials: int | None,
    ranges: tuple[str, ...],
    seeds: int,
    overrides: tuple[str, ...],
    out: Path | None,
    jobs: int | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Run JOB once for each combination, and rank the runs.

    With --trials, each run's settings are chosen from the results so far, and runs that lag are pruned.
    `trainer predict` on the sweep's folder uses the best run.

    A run's score is the val_loss of the weights that `trainer predict` uses, or else its training loss.
    Runs whose losses have different units are ranked by their accuracy or RMSE.

    A run that fails stops no other. After an interruption, the same command finishes what is left.
    """
    if not (schedulers or optimizers or grid or trials or ranges or seeds > 1 or dry_run):
        raise click.UsageError("say what to vary: --schedulers, --optimizers, --grid, --range or --seeds")
    space = SearchSpace.parse(schedulers, optimizers, grid, seeds, ranges, trials)
    search = Search(job, overrides, space) if trials else None
    sweep = search.sweep if search else plan_sweep(job, overrides, space)
    print_notes(*sweep.notes, *(search.notes if search else ()))
    for warning in sweep.warnings:
        print_warning(warning)
    if search and not as_json:
        print_ranges(search)
    if dry_run:
        _describe(sweep, search, as_json)
    else:
        _run(sweep, search, SweepFolder(out, sweep, search, force=force), jobs, as_json)


def _describe(sweep: Sweep, search: Search | None, as_json: bool) -> None:
    if search and as_json:
        axes = {
            key: vars(axis) if isinstance(axis, Range) else axis for key, axis in search.space.axes.items()
        }
        print_json({"trials": search.count, "ranges": axes})
    elif search:
        print_line(f"Without --dry-run, this trains {counted(search.count, 'run')}.")
    elif as_json:
        print_json({"runs": [{"run": trial.name, "config": to_tree(trial.config)} for trial in sweep.trials]})
    else:
        print_schedules(sweep)


def _run(sweep: Sweep, search: Search | None, folder: SweepFolder, jobs: int | None, as_json: bool) -> None:
    observer = SweepObserver() if as_json else sweep_observer()
    with contextlib.closing(folder), catching_interrupts() as interrupt:
        ranking = run_trials(sweep, search, folder, jobs, observer, interrupt)
    if as_json:
        name = ranking.best and ranking.best.trial.name
        print_json({"folder": str(folder.path), "metric": sweep.metric, "best": name, "runs": ranking.rows()})
    else:
        print_sweep(ranking, folder)
    if interrupt.signal_number:
        raise click.exceptions.Exit(128 + interrupt.signal_number)
    if ranking.best is None:
        raise TrainerError("no run of the sweep finished")
