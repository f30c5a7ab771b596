"""The run that a sweep's folder stands for, where a command takes one run."""

from pathlib import Path

from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.files import read_json
from lockgrad_cli.runs.folder import find_runs
from lockgrad_cli.runs.ranking import SWEEP_RECORD, rank_key, ranking_metric, read_outcomes


def is_sweep(path: Path) -> bool:
    return (path / SWEEP_RECORD).is_file()


def winning_run(path: Path) -> tuple[Path, str | None]:
    """The folder of a sweep's best finished run, and a note that says so. Any other path is left as it is."""
    if not is_sweep(path):
        return path, None
    record, metric = read_json(path / SWEEP_RECORD), ranking_metric(path)
    if not isinstance(record, dict):
        raise InputError(f"{path / SWEEP_RECORD} is not the record of a lockgrad sweep")
    runs = [run for run in read_outcomes(find_runs(path), lambda _: None) if run.state == "done"]
    # The record's choice counts first, since a sweep over seeds ranks by a mean of several runs.
    runs.sort(
        key=lambda run: (run.folder.path.name != record.get("best"), rank_key("done", run.score(metric)))
    )
    if not runs:
        raise InputError(f"no run of the sweep in {path} has finished; `trainer runs {path}` lists them")
    winner, so_far = runs[0].folder.path, " so far" if record.get("unfinished") else ""
    return winner, f"{path} is a sweep, so this uses its best run{so_far}: {winner}"
