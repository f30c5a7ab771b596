"""Reading TOML. `tomllib` gives the values but no lines, so a second pass finds those."""

import collections
import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

from lockgrad.messages import shortened
from lockgrad.specs.network import KeyPath
from lockgrad_cli.config.document import BACKSLASH_ADVICE, ConfigError, Entry, Origin

# Closing quotes are optional, so that the scan of a broken file is linear too.
_TOKEN = r"""(?sx)
    \#[^\n]*
  | "{3} (?:\\.|[^"\\]|"{1,2}(?!"))*+ "{0,5}
  | '{3} (?:[^']|'{1,2}(?!'))*+ '{0,5}
  | " (?:\\.|[^"\\\n])*+ "?
  | ' [^'\n]*+ '?
  | [^\s\[\]{}=,.\#"']+
  | [^\ \t]
"""
_TOKENS_PER_VALUE = 10


class Token(NamedTuple):
    text: str
    line: int


def read_toml(text: str, origin: Origin) -> Entry:
    tokens = list(_within_limits(_scan(text), origin))
    try:
        tree = tomllib.loads(text)
    except ValueError as error:
        raise _syntax_error(str(error), text, origin) from None
    return _located(tree, (), _Lines(tokens).find(), origin)


def _scan(text: str) -> Iterator[Token]:
    line = 1
    for match in re.finditer(_TOKEN, text):
        if not match[0].startswith("#"):
            yield Token(match[0], line)
        line += match[0].count("\n")


def _within_limits(tokens: Iterator[Token], origin: Origin) -> Iterator[Token]:
    """Stop what would stall `tomllib`: it recurses on brackets, and is quadratic in a key's dots."""
    brackets = dots = count = 0
    for token in tokens:
        brackets += (token.text in ("[", "{")) - (token.text in ("]", "}"))
        dots = 0 if token.text in ("\n", "=", ",") else dots + (token.text == ".")
        count += token.text != "\n"
        origin.at(token.line).check_size(depth=max(brackets, dots), values=count / _TOKENS_PER_VALUE)
        yield token


def _located(tree: Any, path: KeyPath, lines: dict[KeyPath, int], origin: Origin) -> Entry:
    origin = origin.at(lines[path]) if path in lines else origin
    origin.check_size(depth=len(path))
    if isinstance(tree, dict):
        return Entry({key: _located(item, (*path, key), lines, origin) for key, item in tree.items()}, origin)
    if isinstance(tree, list):
        return Entry([_located(item, (*path, at), lines, origin) for at, item in enumerate(tree)], origin)
    if isinstance(tree, int) and tree.bit_length() > 64:
        raise origin.refusal("this number is too large for TOML")
    return Entry(tree if isinstance(tree, str | int | float) else tree.isoformat(), origin, str(tree))


class _Lines:
    """Walks the tokens of a valid document, noting the line of each key and each list item."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = collections.deque([*tokens, Token("\n", 0)])
        self._lines: dict[KeyPath, int] = {}
        self._last_item: dict[KeyPath, int] = {}

    def find(self) -> dict[KeyPath, int]:
        table: KeyPath = ()
        while self._tokens:
            if self._take("["):
                table = self._header()
            elif not self._take("\n"):
                self._value(self._key(table))
        return self._lines

    def _header(self) -> KeyPath:
        is_item, line = self._take("["), self._tokens[0].line
        path = self._key(())
        if is_item:
            self._take("]")
            self._last_item[path] = self._last_item.get(path, -1) + 1
            path = (*path, self._last_item[path])
        self._lines[path] = line
        return path

    def _key(self, path: KeyPath) -> KeyPath:
        """Read a dotted key and the `=` or `]` that ends it."""
        while True:
            name, line = self._tokens.popleft()
            path = (*path, tomllib.loads(f"key = {name}")["key"] if name[0] in "\"'" else name)
            self._lines.setdefault(path, line)
            if self._tokens.popleft().text != ".":
                return path
            if path in self._last_item:
                path = (*path, self._last_item[path])

    def _value(self, path: KeyPath) -> None:
        self._lines.setdefault(path, self._tokens[0].line)
        if self._take("["):
            for index, _ in enumerate(self._items("]")):
                self._value((*path, index))
        elif self._take("{"):
            for _ in self._items("}"):
                self._value(self._key(path))
        else:
            while self._tokens[0].text not in (",", "]", "}", "\n"):
                self._tokens.popleft()

    def _items(self, end: str) -> Iterator[None]:
        while not self._take(end):
            if not self._take(",") and not self._take("\n"):
                yield

    def _take(self, text: str) -> bool:
        return self._tokens[0].text == text and bool(self._tokens.popleft())


def _syntax_error(message: str, text: str, origin: Origin) -> ConfigError:
    lines = text.rstrip("\n").split("\n")
    cause, _, place = message.partition(" (at ")
    found = re.match(r"line (\d+)", place)
    line = min(int(found[1]), len(lines)) if found else len(lines)
    if cause.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        cause = "a key is given twice"
    elif cause.startswith(("Unescaped '\\'", "Invalid hex")):
        cause = BACKSLASH_ADVICE
    elif cause == "Invalid value":
        cause = "the value is not valid; text needs quotes, and a number a digit on each side of its point"
    return origin.at(line).refusal(f"this is not valid TOML: {cause}: `{shortened(lines[line - 1].strip())}`")
