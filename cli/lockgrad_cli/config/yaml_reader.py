"""Reading YAML 1.2.

Only the library's parser is used, never its constructors: no tag can build an object, every value
keeps its line, and a limit stops the reading as soon as it is passed.
"""

import dataclasses
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from lockgrad.messages import shortened
from lockgrad.specs.network import KeyPath
from lockgrad_cli.config.document import BACKSLASH_ADVICE, ConfigError, Entry, Origin, Problem

_TAG_PREFIX = "tag:yaml.org,2002:"
_TAGS = {_TAG_PREFIX + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_LONGEST_NUMBER = 400
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_INTEGER = f"[-+]?{_DIGITS}"
_FLOAT = rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"


def read_yaml(text: str, origin: Origin, problems: list[Problem]) -> Entry:
    """The document in `text`. A fault that reading can go on from is added to `problems`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Reader(YAML(typ="safe", pure=True).parse(text), origin, problems).document()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None
    except ReaderError as error:
        place = origin.at(text.count("\n", 0, error.position) + 1)
        raise place.refusal(f"the control character U+{error.character:04X} is not allowed") from None
    # The library also lets these out: for a `%YAML` version or an escape that does not exist.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise origin.refusal(f"this is not valid YAML: {error}") from None


def resolve(text: str) -> str | float | None:
    """What an unquoted scalar means in YAML 1.2: `1e-3` is a number, and `no` and `off` are words."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if re.fullmatch(_INTEGER, text):
        return int(text)
    if re.fullmatch("0x[0-9a-fA-F]+|0o[0-7]+", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)", text):
        return float(text.replace(".", ""))
    return float(text) if re.fullmatch(_FLOAT, text) else text


class _Reader:
    def __init__(self, stream: Iterator[Any], origin: Origin, problems: list[Problem]) -> None:
        self._stream = stream
        self._origin = origin
        self._problems = problems
        self._anchors: dict[str, Entry] = {}
        self._values = 0

    def document(self) -> Entry:
        root = Entry(None, self._origin)
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                entry = self._entry(next(self._stream), ())
                if root.value is not None and entry.value is not None:
                    raise self._at(event).refusal("a second document starts here; a config is one document")
                root = root if entry.value is None else entry
        return root

    def _entry(self, event: Any, path: KeyPath) -> Entry:
        origin = self._at(event)
        self._count(1, origin)
        origin.check_size(depth=len(path))
        if isinstance(event, events.AliasEvent):
            return self._alias(event)
        if event.tag is not None and event.tag not in _TAGS:
            tag = shortened(event.tag.replace(_TAG_PREFIX, "!!"))
            problem = Entry(None, origin).problem(path, f"the tag `{tag}` is not allowed in a config")
            raise ConfigError([problem])
        if isinstance(event, events.MappingStartEvent):
            entry = Entry(self._table(path), origin)
        elif isinstance(event, events.SequenceStartEvent):
            items = enumerate(self._until(events.SequenceEndEvent))
            entry = Entry([self._entry(item, (*path, index)) for index, item in items], origin)
        else:
            is_text = event.tag == _TAG_PREFIX + "str" if event.tag else bool(event.style)
            entry = Entry(event.value if is_text else resolve(event.value), origin, event.value)
        if event.anchor is not None:
            self._anchors[event.anchor] = entry
        return entry

    def _alias(self, event: Any) -> Entry:
        if event.anchor not in self._anchors:
            name = shortened(event.anchor)
            problem = (
                f"`*{name}` is an alias, but no `&{name}` ends before it; if it is text, put it in quotes"
            )
            raise self._at(event).refusal(problem)
        return self._anchors[event.anchor]

    def _table(self, path: KeyPath) -> dict[str, Entry]:
        table: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for event in self._until(events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._at(event).refusal("a key must be a plain name, not a table, a list or an alias")
            key = event.value
            self._entry(event, (*path, key))  # A key can carry a tag too.
            self._values -= 1
            entry = dataclasses.replace(self._entry(next(self._stream), (*path, key)), origin=self._at(event))
            if key == "<<" and not event.style:
                merged = self._merged(entry) | merged
                continue
            if key in table:
                first = table[key].origin.line
                where = "" if first is None else f" (first on line {first})"
                self._problems.append(entry.problem((*path, key), f"this key is given twice{where}"))
            table[key] = entry
        return merged | table

    def _merged(self, sources: Entry) -> dict[str, Entry]:
        merged: dict[str, Entry] = {}
        for source in reversed(sources.value) if isinstance(sources.value, list) else [sources]:
            if not isinstance(source.value, dict):
                raise sources.origin.refusal("`<<` takes a table or a list of tables")
            self._count(len(source.value), sources.origin)
            merged |= source.value
        return merged

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), end):
            yield event

    def _count(self, values: int, origin: Origin) -> None:
        self._values += values
        origin.check_size(values=self._values)

    def _at(self, event: Any) -> Origin:
        return self._origin.at(event.start_mark.line + 1)


def _syntax_error(error: MarkedYAMLError, text: str, origin: Origin) -> ConfigError:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    problem = f"this is not valid YAML: {error.problem}"
    if mark and text[mark.index : mark.index + 1] == "\t":
        problem = "YAML takes no tab here; indent with spaces"
    elif error.problem == "mapping values are not allowed here":
        problem = "a `:` is out of place; check the indentation, and that the line above has its `key: `"
    elif "escape" in (error.problem or ""):
        problem += f"; {BACKSLASH_ADVICE}"
    elif error.context and error.context_mark and origin.line is not None:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return origin.at(line).refusal(problem)
