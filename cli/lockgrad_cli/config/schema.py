"""The JSON Schema of a config, from the same fields that check it."""

import dataclasses
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from lockgrad.expression import Expression
from lockgrad_cli.config.descriptions import describe, describe_field
from lockgrad_cli.config.dump import to_tree
from lockgrad_cli.config.hints import Form, Key, fold, forms_of, keys_of
from lockgrad_cli.config.networks import Factory
from lockgrad_cli.config.nodes import SYNONYMS
from lockgrad_cli.config.scalars import is_scalar, schema_of
from lockgrad_cli.config.sections import JobConfig

Schema = dict[str, Any]

_WRITTEN_AS_TEXT: dict[type, Schema] = {
    Path: {"type": "string", "title": "path", "minLength": 1},
    Expression: {"type": ["string", "number"], "title": "expression"},
    Factory: {"type": "string", "title": "`FILE:NAME`", "pattern": "^.+:[^:]+$"},
}


def json_schema() -> Schema:
    definitions = _Definitions()
    job = definitions.table(JobConfig)
    del job["properties"]["name"]["default"]  # It is the file's name.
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
            "description": describe(section),
            "type": "object",
            "properties": properties,
            "required": [name for name, key in keys.items() if key.required],
            "additionalProperties": False,
        }

    def _key(self, section: Any, key: Key) -> Schema:
        description = {"description": describe_field(section, key.field.name)}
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
        limits = {"minItems": form.constraint("min_length"), "maxItems": form.constraint("max_length")}
        stated = {name: limit for name, limit in limits.items() if limit is not None}
        return {"type": "array", "items": self._value(form.arguments[0])} | stated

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
        return {"description": describe(family), "anyOf": choices + [{"enum": bare_names}] * bool(bare_names)}
