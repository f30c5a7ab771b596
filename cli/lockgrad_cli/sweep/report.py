"""The report on a sweep, or on any other runs: gathering them with their configs, and writing the page."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lockgrad_cli.config.document import Origin
from lockgrad_cli.config.load import read_text
from lockgrad_cli.config.yaml_reader import read_yaml
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.folder import RunFolder, find_runs
from lockgrad_cli.runs.outputs import OutputKind, check_output, write_output
from lockgrad_cli.runs.ranking import Outcome, rank_key, ranking_metric, read_outcomes
from lockgrad_cli.runs.report import ReportedRun, report_page

_REPORT = OutputKind("a report", rb"<!doctype html>.*?--page: #f6f8fa; --card: ")


def write_report(
    paths: Sequence[Path], out: Path, warn: Callable[[str], None], *, force: bool = False
) -> int:
    """Writes the page for runs and folders of runs, and returns how many runs it shows."""
    check_output(out, _REPORT, force=force)
    found = {run.folder.path.resolve(): run for path in paths for run in _runs_at(path, warn)}
    common = Path(os.path.commonpath([path.parent for path in found]))
    runs = [_reported(run, str(path.relative_to(common))) for path, run in found.items()]
    names = dict.fromkeys(run.summary.name for run in found.values())
    page = report_page(
        paths[0].resolve().name if len(paths) == 1 else ", ".join(names), runs, ranking_metric(paths[0])
    )
    write_output(out, _REPORT, [page.encode(errors="backslashreplace")])
    return len(runs)


def _runs_at(path: Path, warn: Callable[[str], None]) -> list[Outcome]:
    """The run at `path`, or those below it, best first."""
    found = find_runs(path)
    if found in ([], [path]):
        return [Outcome.of(RunFolder.open(path))]
    runs, metric = list(read_outcomes(found, warn)), ranking_metric(path)
    if not runs:
        raise InputError(f"none of the runs in {path} can be read")
    return sorted(runs, key=lambda run: rank_key(run.state, run.score(metric)))


def _reported(run: Outcome, label: str) -> ReportedRun:
    path = run.folder.config_path
    text = read_text(path)
    # The config is not validated, so a report needs none of the run's components or data.
    config = read_yaml(text, Origin(str(path)), []).plain()
    return ReportedRun(label, run, run.folder.history().curves, config, text)
