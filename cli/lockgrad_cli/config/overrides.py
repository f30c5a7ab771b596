"""Applying `--set KEY=VALUE` to a config as it was written, before it is checked."""

import re
from pathlib import Path

from lockgrad.component import Component
from lockgrad.messages import shortened
from lockgrad_cli.config.document import SYNONYMS, ConfigError, Entry, Origin, Problem
from lockgrad_cli.config.hints import keys_of
from lockgrad_cli.config.sections import JobConfig
from lockgrad_cli.config.yaml_reader import read_yaml

_Keys = tuple[str, ...]
EXCLUDES: dict[_Keys, str] = {("train", "steps"): "epochs", ("train", "epochs"): "steps"}
"""Keys that displace another of their section."""
_USERS_OWN_KEYS = {("network", "args"), ("data", "fields")}


def origin_of(override: str) -> Origin:
    return Origin(f"--set {shortened(override)}", Path())


def apply_override(root: Entry, override: str, problems: list[Problem]) -> Entry:
    """`root` with one key set. The value is checked later, with the rest of the config."""
    origin = origin_of(override)
    key, equals, text = override.partition("=")
    path = tuple(key.strip().split("."))
    if not equals or not all(path):
        raise origin.refusal("write KEY=VALUE, such as `optimizer.learning_rate=3e-4`")
    if path[0] == "extends":
        raise origin.refusal("`extends` can be written only in a config file")
    origin.check_size(depth=len(path))
    return _replace(_with_default_type(root, path[0], origin), (), path, read_yaml(text, origin, problems))


def _with_default_type(root: Entry, name: str, origin: Origin) -> Entry:
    """Write out a default such as `optimizer: adam`, so that `optimizer.lr` has something to reach into."""
    key, is_set = keys_of(JobConfig).get(name), root.get(name).value is not None
    if key is None or is_set or not isinstance(default := key.default(), Component):
        return root
    return _replace(root, (), (name,), Entry(default.type_name, origin))


def _replace(entry: Entry, above: _Keys, below: _Keys, value: Entry) -> Entry:
    """A copy of `entry`, which lies at the keys `above`, with `value` at the keys `below` it."""
    if not below:
        return value
    if isinstance(entry.value, list):
        return Entry(_replace_item(entry.value, above, below, value), entry.origin)
    if entry.value is None and value.value is None:
        return value  # A section that is absent has its defaults already, and must not be switched on.
    if isinstance(entry.value, dict):
        return Entry(_replace_entry(dict(entry.value), above, below, value), entry.origin)
    table = {"type": entry} if isinstance(entry.value, str) else {}
    return Entry(_replace_entry(table, above, below, value), value.origin)


def _replace_entry(table: dict[str, Entry], above: _Keys, below: _Keys, value: Entry) -> dict[str, Entry]:
    key, path = below[0], (*above, below[0])
    if SYNONYMS.get(key) in table and above[:2] not in _USERS_OWN_KEYS:
        table[key] = table.pop(SYNONYMS[key])
    if path in EXCLUDES and value.value is not None:
        table.pop(EXCLUDES[path], None)
    table[key] = _replace(table.get(key, Entry(None)), path, below[1:], value)
    if above in _USERS_OWN_KEYS and table[key].value is None:
        del table[key]
    return table


def _replace_item(items: list[Entry], above: _Keys, below: _Keys, value: Entry) -> list[Entry]:
    key, path = below[0], (*above, below[0])
    if not re.fullmatch("-?[0-9]{1,9}", key) or not -len(items) <= int(key) < len(items):
        places = f"whose items are numbered 0 to {len(items) - 1}" if items else "and it is empty"
        raise ConfigError([value.problem(path, f"`{'.'.join(above)}` is a list, {places}")])
    changed = list(items)
    changed[int(key)] = _replace(items[int(key)], path, below[1:], value)
    return changed
