"""The config reference, as Markdown made from the JSON Schema."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lockgrad_cli.config.schema import Schema, json_schema
from lockgrad_cli.config.wording import either

_PREFACE = """\
# Config reference

<!-- Generated: trainer schema --markdown > docs/config.md -->

Every key of a config. [Config files](config-files.md) covers the syntax, `--set` and the limits.
A part with several types is a table with a `type`, or just the type's name if it needs no other key.
"""
_NOUNS = {"boolean": "`true` or `false`", "integer": "integer", "number": "number", "string": "text"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_SELF_EVIDENT = ("type", "lr")


def markdown_reference() -> str:
    schema = json_schema()
    definitions = schema["$defs"]
    parts = [_PREFACE, "## Job\n", _table(_rows(schema))]
    for name, definition in definitions.items():
        if "." not in name:
            parts += [f"## {_heading(name)}\n", f"{definition['description']}\n"]
            is_family = "anyOf" in definition
            parts += _family(name, definitions) if is_family else [_table(_rows(definition))]
    return "\n".join(part for part in parts if part)


def _family(family: str, definitions: dict[str, Schema]) -> Iterator[str]:
    prefix = f"{family}."
    types = {name.removeprefix(prefix): kind for name, kind in definitions.items() if name.startswith(prefix)}
    rows = {name: _rows(kind) for name, kind in types.items()}
    shared = [row for row in next(iter(rows.values())) if all(row in others for others in rows.values())]
    if shared:
        yield from ("Every type takes these keys.\n", _table(shared))
    for name, kind in types.items():
        yield from (f"### `{name}`\n", f"{kind['description']}\n")
        yield _table(row for row in rows[name] if row not in shared)


def _rows(table: Schema) -> list[tuple[str, ...]]:
    return [
        (f"`{name}`", _takes(key), _default(key, name in table["required"]), key["description"])
        for name, key in table["properties"].items()
        if name not in _SELF_EVIDENT
    ]


def _table(rows: Iterable[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows]
    return (
        "| key | takes | default | meaning |\n| --- | --- | --- | --- |\n" + "".join(lines) if lines else ""
    )


def _default(key: Schema, is_required: bool) -> str:
    default: Any = key.get("default")
    if isinstance(default, dict):
        default = default.get("type")
    if default is None or default == []:
        return "required" if is_required else ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _takes(value: Schema) -> str:
    if "anyOf" in value:
        choices = [_takes(choice) for choice in value["anyOf"] if choice.get("type") != "null"]
        return ("; or " if any("," in choice for choice in choices) else " or ").join(choices)
    if "$ref" in value:
        heading = _heading(value["$ref"].rpartition("/")[2]).lower()
        return f"[{heading}](#{heading.replace(' ', '-')})"
    if "enum" in value or "const" in value:
        return either([f"`{word}`" for word in value.get("enum") or [value["const"]]])
    if "prefixItems" in value:
        return f"[{', '.join(map(_takes, value['prefixItems']))}]"
    if "items" in value:
        return f"list of {_takes(value['items'])}"
    if "additionalProperties" in value:
        return f"table of {_takes(value['additionalProperties'])}"
    bounds = ", ".join(f"{sign} {value[name]}" for name, sign in _BOUNDS.items() if name in value)
    return f"{value.get('title') or _NOUNS.get(value.get('type', ''), 'anything')} {bounds}".strip()


def _heading(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).capitalize()
