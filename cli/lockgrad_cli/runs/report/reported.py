"""What a report knows of a run, and where the runs' configs differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lockgrad_cli.runs.curves import Curve
from lockgrad_cli.runs.summary import Summary


@dataclass(frozen=True)
class ReportedRun:
    label: str
    state: str
    summary: Summary
    curves: Mapping[str, Curve]
    config: Mapping[str, Any]
    config_text: str


def differences(configs: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each config, its values of the dotted keys on which the configs do not all agree."""
    flat = [dict(_leaves(config, "")) for config in configs]
    return [
        {key: value for key, value in own.items() if any(other.get(key) != value for other in flat)}
        for own in flat
    ]


def _leaves(tree: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(tree, list) and any(isinstance(item, Mapping) for item in tree):
        tree = dict(enumerate(tree))
    if isinstance(tree, Mapping):
        for name, value in tree.items():
            yield from _leaves(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, tree if isinstance(tree, str) else json.dumps(tree, ensure_ascii=False, default=str)
