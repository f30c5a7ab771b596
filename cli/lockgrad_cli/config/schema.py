"""The config's JSON Schema and its Markdown reference, made from the dataclasses and their docstrings."""

import ast
import dataclasses
import functools
import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from lockgrad.expression import Expression
from lockgrad_cli.config.document import SYNONYMS
from lockgrad_cli.config.dump import to_tree
from lockgrad_cli.config.hints import ConfigKey, Form, fold, forms_of, is_scalar, keys_of, schema_of
from lockgrad_cli.config.messages import either
from lockgrad_cli.config.networks import Factory, ModelName
from lockgrad_cli.config.sections import JobConfig

Schema = dict[str, Any]

_WRITTEN_AS_TEXT: dict[type, Schema] = {
    Path: {"type": "string", "title": "path", "minLength": 1},
    Expression: {"type": ["string", "number"], "title": "expression"},
    ModelName: {"type": "string", "title": "name or path", "minLength": 1},
    Factory: {"type": "string", "title": "`FILE:NAME`", "pattern": "^.+:[^:]+$"},
}


def json_schema() -> Schema:
    definitions = _Definitions()
    job = definitions.table(JobConfig)
    del job["properties"]["name"]["default"]  # It is the file's name.
    meaning = "A config that this one starts from; it may hold the required keys."  # Loading removes the key.
    job["properties"] = {"extends": _WRITTEN_AS_TEXT[Path] | {"description": meaning}} | job["properties"]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "lockgrad config"}
    return dialect | job | {"$defs": definitions.named}


class _Definitions:
    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}

    def table(self, section: Any) -> Schema:
        keys = keys_of(section)
        properties = {name: self._key(section, key) for name, key in keys.items()}
        if "learning_rate" in keys:
            same = {"description": "Short for `learning_rate`.", **self._value(keys["learning_rate"].hint)}
            properties[SYNONYMS["learning_rate"]] = same
        return {
            "description": _describe(section),
            "type": "object",
            "properties": properties,
            "required": [name for name, key in keys.items() if key.required],
            "additionalProperties": False,
        }

    def _key(self, section: Any, key: ConfigKey) -> Schema:
        description = {"description": _describe_field(section, key.field.name)}
        if key.required:
            return description | self._value(key.hint)
        default = {} if key.default() is None else {"default": to_tree(key.default())}
        return description | {"anyOf": [*map(self._form, forms_of(key.hint)), {"type": "null"}]} | default

    def _value(self, hint: Any) -> Schema:
        choices = [self._form(form) for form in forms_of(hint)]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _form(self, form: Form) -> Schema:
        if form.kind in _WRITTEN_AS_TEXT:
            return _WRITTEN_AS_TEXT[form.kind]
        if is_scalar(form):
            title = {"title": form.constraint("words")} if form.constraint("words") else {}
            return GenerateJsonSchema().generate(schema_of(form)) | title
        if form.is_list:
            return self._list(form)
        if form.kind is dict:
            return {"type": "object", "additionalProperties": self._value(form.arguments[1])}
        if form.is_family or dataclasses.is_dataclass(form.kind):
            return self._reference(form)
        return {}

    def _list(self, form: Form) -> Schema:
        if length := form.fixed_length:
            items = [self._value(hint) for hint in form.arguments]
            return {"type": "array", "prefixItems": items, "minItems": length, "maxItems": length}
        least = {"minItems": length} if (length := form.constraint("min_length")) else {}
        return {"type": "array", "items": self._value(form.arguments[0])} | least

    def _reference(self, form: Form) -> Schema:
        name = form.kind.__name__.removesuffix("Config")
        if name not in self.named:
            self.named[name] = {}  # Layers hold layers: the name must be known before its content.
            self.named[name] = self._family(form.kind, name) if form.is_family else self.table(form.kind)
        return {"$ref": f"#/$defs/{name}"}

    def _family(self, family: Any, name: str) -> Schema:
        choices: list[Schema] = []
        bare_names = []
        for type_name, kind in sorted(family.types.items()):
            spellings = [type_name, *[kind.__name__] * (fold(kind.__name__) == fold(type_name))]
            table = self.table(kind)
            bare_names += [] if table["required"] else spellings
            table["properties"] = {"type": {"enum": spellings}} | table["properties"]
            if type_name != getattr(family, "default_type", None):
                table["required"].insert(0, "type")
            self.named[f"{name}.{type_name}"] = table
            choices.append({"$ref": f"#/$defs/{name}.{type_name}"})
        return {
            "description": _describe(family),
            "anyOf": choices + [{"enum": bare_names}] * bool(bare_names),
        }


def _describe(section: Any) -> str:
    """The first paragraph of a class's docstring; the rest is for those who read the code."""
    return " ".join(inspect.cleandoc(section.__doc__).split("\n\n")[0].split())


def _describe_field(section: Any, name: str) -> str:
    """A field's docstring, from the nearest class that gives it one."""
    owners = (_field_docstrings(base) for base in section.__mro__ if hasattr(base, "__dataclass_fields__"))
    return next((docstrings[name] for docstrings in owners if name in docstrings), "")


@functools.cache
def _field_docstrings(section: Any) -> dict[str, str]:
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(section))).body[0]
    docstrings = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings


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
