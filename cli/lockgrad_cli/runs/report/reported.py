"""What a report knows of a run, and where the runs' configs differ."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lockgrad_cli.runs.curves import Curve
from lockgrad_cli.runs.dotted import dotted_values
from lockgrad_cli.runs.ranking import Outcome


@dataclass(frozen=True)
class ReportedRun:
    label: str
    outcome: Outcome
    curves: Mapping[str, Curve]
    config: Mapping[str, Any]
    config_text: str


def differences(configs: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each config, its values of the dotted keys on which the configs do not all agree."""
    flat = [{key: _text(value) for key, value in dotted_values("", config)} for config in configs]
    return [
        {key: value for key, value in own.items() if any(other.get(key) != value for other in flat)}
        for own in flat
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
