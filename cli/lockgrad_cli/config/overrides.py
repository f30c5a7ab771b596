"""`--set KEY=VALUE`."""

import re
from pathlib import Path

from lockgrad.component import Component
from lockgrad.messages import shortened
from lockgrad_cli.config.document import MAX_DEPTH, SYNONYMS, TOO_DEEP, ConfigError, Node, Origin, Problem
from lockgrad_cli.config.hints import keys_of
from lockgrad_cli.config.sections import JobConfig
from lockgrad_cli.config.yaml_reader import read_yaml

_RIVALS = {("train", "steps"): "epochs", ("train", "epochs"): "steps"}
_USERS_OWN_KEYS = {("network", "args"), ("data", "fields")}


def origin_of(override: str) -> Origin:
    return Origin(f"--set {shortened(override)}", Path())


def apply_override(root: Node, override: str, problems: list[Problem]) -> Node:
    """`root` with one key set. The value is checked later, with the rest of the config."""
    origin = origin_of(override)
    key, equals, text = override.partition("=")
    path = tuple(key.strip().split("."))
    if not equals or not all(path):
        raise origin.refusal("write KEY=VALUE, such as `optimizer.learning_rate=3e-4`")
    if len(path) > MAX_DEPTH:
        raise origin.refusal(TOO_DEEP)
    return _replace(_with_default_type(root, path[0], origin), (), path, read_yaml(text, origin, problems))


def _with_default_type(root: Node, name: str, origin: Origin) -> Node:
    """Write out a default such as `optimizer: adam`, so that `optimizer.lr` has something to reach into."""
    key, is_set = keys_of(JobConfig).get(name), root.children().get(name, Node(None)).value is not None
    if key is None or is_set or not isinstance(default := key.default(), Component):
        return root
    return _replace(root, (), (name,), Node(default.type_name, origin))


def _replace(node: Node, above: tuple[str, ...], below: tuple[str, ...], value: Node) -> Node:
    if not below:
        return value
    if isinstance(node.value, list):
        return Node(_replace_item(node.value, above, below, value), node.origin)
    if node.value is None and value.value is None:
        return value  # A section that is absent has its defaults already, and must not be switched on.
    if isinstance(node.value, dict):
        return Node(_replace_entry(dict(node.value), above, below, value), node.origin)
    table = {"type": node} if isinstance(node.value, str) else {}
    return Node(_replace_entry(table, above, below, value), value.origin)


def _replace_entry(
    table: dict[str, Node], above: tuple[str, ...], below: tuple[str, ...], value: Node
) -> dict[str, Node]:
    key, path = below[0], (*above, below[0])
    if SYNONYMS.get(key) in table and above[:2] not in _USERS_OWN_KEYS:
        table[key] = table.pop(SYNONYMS[key])
    if path in _RIVALS and value.value is not None:
        table.pop(_RIVALS[path], None)
    table[key] = _replace(table.get(key, Node(None)), path, below[1:], value)
    if above in _USERS_OWN_KEYS and table[key].value is None:
        del table[key]
    return table


def _replace_item(
    items: list[Node], above: tuple[str, ...], below: tuple[str, ...], value: Node
) -> list[Node]:
    key, path = below[0], (*above, below[0])
    if not re.fullmatch("-?[0-9]{1,9}", key) or not -len(items) <= int(key) < len(items):
        places = f"whose items are numbered 0 to {len(items) - 1}" if items else "and it is empty"
        raise ConfigError([value.problem(path, f"`{'.'.join(above)}` is a list, {places}")])
    changed = list(items)
    changed[int(key)] = _replace(items[int(key)], path, below[1:], value)
    return changed
