"""Gathers runs and their configs for a report."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lockgrad_cli.config.files import read_text
from lockgrad_cli.config.problems import Origin
from lockgrad_cli.config.yaml_reader import read_yaml
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs import RunFolder, find_runs, write_text
from lockgrad_cli.runs.ranking import rank_key, score
from lockgrad_cli.runs.report import ReportedRun, report_page


def write_report(paths: Sequence[Path], out: Path, warn: Callable[[str], None]) -> int:
    """Writes the page for runs and folders of runs, and returns how many runs it shows."""
    folders = {folder.path.resolve(): folder for path in paths for folder in _runs_at(path, warn)}
    common = Path(os.path.commonpath([path.parent for path in folders]))
    runs = [_reported(folder, str(path.relative_to(common))) for path, folder in folders.items()]
    title = (
        paths[0].resolve().name if len(paths) == 1 else ", ".join(dict.fromkeys(r.summary.name for r in runs))
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, report_page(title, runs))
    return len(runs)


def _runs_at(path: Path, warn: Callable[[str], None]) -> list[RunFolder]:
    """The run at `path`, or those below it, best first."""
    found = find_runs(path)
    if found in ([], [path]):
        return [RunFolder.open(path)]
    ranked = []
    for run in found:
        try:
            folder = RunFolder.open(run)
            state, summary = folder.current_summary()
            ranked.append((rank_key(state, score(folder, summary)), run))
        except InputError as error:
            warn(str(error))
    if not ranked:
        raise InputError(f"none of the runs in {path} can be read")
    return [RunFolder(run) for _, run in sorted(ranked)]


def _reported(folder: RunFolder, label: str) -> ReportedRun:
    state, summary = folder.current_summary()
    text = read_text(folder.config_path)
    # The config is not validated, so a report needs none of the run's components or data.
    config: Any = read_yaml(text, Origin(str(folder.config_path)), []).plain()
    return ReportedRun(label, state, summary, folder.history().curves, config, text)
