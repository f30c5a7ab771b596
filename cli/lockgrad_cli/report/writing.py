"""Gathering the runs of a report, choosing the one whose model it leads with, and writing the page."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lockgrad_cli.config.document import Origin
from lockgrad_cli.config.load import read_text
from lockgrad_cli.config.yaml_reader import read_yaml
from lockgrad_cli.errors import InputError
from lockgrad_cli.report.findings import ReportOptions, examine
from lockgrad_cli.report.page import ReportedRun, report_page
from lockgrad_cli.runs.folder import RunFolder, find_runs
from lockgrad_cli.runs.outputs import OutputKind, check_output, write_output
from lockgrad_cli.runs.ranking import Outcome, rank_key, ranking_metric, read_outcomes, shared_metric
from lockgrad_cli.runs.sweeps import is_sweep, winning_run

_REPORT = OutputKind("a report", rb"<!doctype html>.*?--page: #f6f8fa; --card: ")


def write_report(
    paths: Sequence[Path],
    out: Path,
    request: ReportOptions,
    warn: Callable[[str], None],
    *,
    force: bool = False,
) -> int:
    """Writes the page for runs and folders of runs, and returns how many runs it shows."""
    check_output(out, _REPORT, force=force, inputs=[request.data, request.labels])
    found = {run.folder.path.resolve(): run for path in paths for run in _runs_at(path, warn)}
    shared = len(set.intersection(*(set(path.parents) for path in found)))  # 0 on different drives
    runs = [_reported(run, Path(*path.parts[shared:]).as_posix()) for path, run in found.items()]
    names = dict.fromkeys(run.summary.name for run in found.values())
    if (leader := _leader(paths, found)) is None and request:
        raise InputError("these runs have no best one, whose model the options would apply to; name one run")
    findings = examine(leader, request) if leader else None
    for what, why in findings.missing if findings else ():
        warn(f"The report lacks {what}: {why}")
    title = paths[0].resolve().name if len(paths) == 1 else ", ".join(names)
    page = report_page(title, runs, ranking_metric(paths[0]), findings)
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
    return _ranked(runs, metric)


def _ranked(runs: Sequence[Outcome], metric: str | None) -> list[Outcome]:
    metric = metric or shared_metric(runs)
    return sorted(runs, key=lambda run: rank_key(run.state, run.score(metric)))


def _leader(paths: Sequence[Path], runs: dict[Path, Outcome]) -> Outcome | None:
    """The only run, a sweep's winner, or the best of runs that were scored alike on the same rows."""
    best, *others = _ranked(list(runs.values()), None)
    if not others:
        return best
    if best.state != "done":
        return None
    if len(paths) == 1 and is_sweep(paths[0]):
        return runs.get(winning_run(paths[0])[0].resolve())
    metric = next(iter(best.summary.baseline), None)
    alike = {(run.summary.data_fingerprint, *run.summary.baseline) for run in runs.values()}
    return _ranked(list(runs.values()), metric)[0] if metric and len(alike) == 1 else None


def _reported(run: Outcome, label: str) -> ReportedRun:
    path = run.folder.config_path
    text = read_text(path)
    # The config is not validated, so a report needs none of the run's components or data.
    config = read_yaml(text, Origin(str(path)), []).plain()
    return ReportedRun(label, run, run.folder.history().curves, config, text)
