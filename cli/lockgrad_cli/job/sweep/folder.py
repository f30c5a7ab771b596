"""A sweep's folder: a run folder for each trial, sweep.json and results.csv."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from lockgrad_cli.config import load_config
from lockgrad_cli.config.dump import changed_keys, written_values
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.sweep.plan import Plan, Trial
from lockgrad_cli.runs import DEFAULT_PARENT, FORMAT, RunFolder, csv_text, folder_name, json_text, write_text
from lockgrad_cli.runs.files import creating, read_json
from lockgrad_cli.runs.lock import FolderLock, holds_anything
from lockgrad_cli.runs.outputs import OutputKind, check_output
from lockgrad_cli.runs.summary import check_format

_RECORD_NAME = "sweep.json"
_RECORD = OutputKind("a sweep's record", rb'\{\s*"format": \d+,\s*"runs"')
_RESULTS = OutputKind("a sweep's results", rb"rank,status,run,scheduler,optimizer,seed,")


class SweepFolder:
    """Creates the folder, or takes it up again, and holds its lock until `close`."""

    def __init__(self, out: Path | None, plan: Plan, *, force: bool = False) -> None:
        self.path = out or _default_path(plan.trials)
        self.results_path = self.path / "results.csv"
        self._record_path = self.path / _RECORD_NAME
        digests = {trial.name: trial.digest for trial in plan.trials}
        self._refuse_another_sweep(digests)
        for trial in plan.trials:
            self._refuse_changed_run(trial)
        check_output(self._record_path, _RECORD, force=force)
        check_output(self.results_path, _RESULTS, force=force)
        with creating(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FolderLock(self.path)
        write_text(self._record_path, json_text({"format": FORMAT, "runs": digests, "metric": plan.metric}))

    def write_results(self, rows: Iterable[Iterable[object]]) -> None:
        write_text(self.results_path, csv_text(rows))

    def close(self) -> None:
        self._lock.release()

    def _refuse_another_sweep(self, digests: dict[str, str]) -> None:
        """A sweep may grow by more values, but every run that it has begun must still be one of its own."""
        if not self._record_path.exists():
            if holds_anything(self.path):
                raise InputError(f"{self.path} is not empty, and holds no sweep; choose another --out")
            return
        record = read_json(self._record_path)
        if not isinstance(record, dict) or not isinstance(record.get("runs"), dict):
            raise InputError(f"{self._record_path} is not the record of a lockgrad sweep")
        check_format(self._record_path, record.get("format", FORMAT))
        # New runs would hold out other rows than those did, so the scores could not be compared.
        if record.get("format") == 1:
            raise InputError(
                f"{self.path} holds a sweep of format 1, which cannot be added to; `trainer resume` finishes "
                "each of its runs, and `trainer report` ranks them. For a new sweep, choose another --out"
            )
        for name, digest in record["runs"].items():
            if digests.get(name) != digest and (self.path / name).exists():
                cause = "has another config, model or data" if name in digests else "is not part of this one"
                raise InputError(
                    f"{self.path} holds another sweep: its run {name} {cause}; choose another --out"
                )

    def _refuse_changed_run(self, trial: Trial) -> None:
        """`trainer resume` may have given a run other settings than its label says."""
        try:
            saved = load_config(RunFolder(self.path / trial.name).config_path, allow_idle=True)
        except InputError:
            return  # It has not begun, or it fails by itself and stops no other run.
        for key in changed_keys(written_values(trial.config), written_values(saved)):
            if key not in ("threads", "network.factory"):  # A run has its own copy of a Python model.
                raise InputError(
                    f"{self.path / trial.name} now has another `{key}` than this sweep gave it; "
                    f"move that run out of {self.path}, or choose another --out"
                )


def ranking_metric(path: Path) -> str | None:
    """What the sweep in this folder is ranked by. None for any other folder, and for a format 1 sweep."""
    record = read_json(path / _RECORD_NAME) if (path / _RECORD_NAME).is_file() else None
    return str(record["metric"]) if isinstance(record, dict) and "metric" in record else None


def _default_path(trials: Sequence[Trial]) -> Path:
    """Named after what it runs and not after the time, so that the same command finds it again."""
    digest = hashlib.sha256(repr(sorted((trial.name, trial.digest) for trial in trials)).encode())
    return DEFAULT_PARENT / f"{folder_name(trials[0].config.name)}-sweep-{digest.hexdigest()[:8]}"
