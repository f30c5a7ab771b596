"""A table's encoding as ONNX nodes: from an input for each raw column to the fields that the model reads."""

import functools
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lockgrad.export import BATCH, GraphWriter
from lockgrad.messages import listed
from lockgrad_cli.data.labels import BLANKS, TRUTHS, UNKNOWN, are_numbers, canonical
from lockgrad_cli.data.table.cells import blanks_of
from lockgrad_cli.data.table.columns import FARTHEST, Category, Date, Id, Labels, Number
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.errors import InputError

OPSETS = {"": 20, "ai.onnx.ml": 3}
"""The first that split and match strings."""

_MOST_DIGITS = 15  # that a float64 holds exactly
_ENDINGS = ("", ".", ".0", ".00", ",0", ",00")

RawColumn = Number | Category | Id


def raw_columns(encoding: TableEncoding, fields: Collection[str]) -> list[RawColumn]:
    """The columns that these fields are made from. Raises `InputError` if ONNX cannot encode them all."""
    columns = encoding.columns(fields)
    if others := [column for column in columns if not isinstance(column, RawColumn)]:
        kinds = {
            "the dates in": [column.name for column in others if isinstance(column, Date)],
            "the free text in": [column.name for column in others if not isinstance(column, Date)],
        }
        found = " or ".join(f"{kind} {listed(names, 50)}" for kind, names in kinds.items() if names)
        raise InputError(
            f"ONNX cannot read {found} as `predict` does; train with such columns in `data.exclude`, "
            "or export without --columns and encode the rows yourself"
        )
    return [column for column in columns if isinstance(column, RawColumn)]


def describe_input(column: RawColumn) -> onnx.ValueInfoProto:
    if not isinstance(column, Number):
        return helper.make_tensor_value_info(column.name, onnx.TensorProto.STRING, [BATCH])
    note = "a fraction: 12% is 0.12" if column.symbol == "%" else ""
    return helper.make_tensor_value_info(column.name, onnx.TensorProto.DOUBLE, [BATCH], note)


class ColumnEncoder:
    """Writes the nodes that do what `TableEncoding.encode` does. Each method returns a value's name."""

    def __init__(self, writer: GraphWriter, encoding: TableEncoding) -> None:
        self._writer, self._encoding = writer, encoding

    def field(self, name: str) -> str:
        writer, encoding = self._writer, self._encoding
        columns = raw_columns(encoding, [name])
        if isinstance(first := columns[0], Id):
            return self._places(first, unknown=len(first.values))
        parts = [
            writer.cast(part, encoding.dtype)
            for column in columns
            for part in (
                self._standardized(column) if isinstance(column, Number) else [self._one_hot(column)]
            )
        ]
        return writer.op("Concat", *parts, axis=1)

    def _standardized(self, column: Number) -> list[str]:
        """The number as [N, 1], and its flag for a blank if it has one."""
        op, number = self._writer.op, functools.partial(self._writer.constant, dtype=np.float64)
        values = self._as_matrix(column.name)
        blank = op("IsNaN", values)
        stand_ins = [float(each) for each in self._blanks(column) if are_numbers([each])]
        for value in stand_ins + [0.0] * column.is_checkbox:
            blank = op("Or", blank, op("Equal", values, number(value)))
        # A constant column stays 0, as the clip to a range of no width makes it.
        scaled = op("Div", op("Sub", values, number(column.mean)), number(column.deviation or 1))
        limit = FARTHEST if column.deviation else 0
        clipped = op("Clip", op("Where", blank, number(0), scaled), number(-limit), number(limit))
        return [clipped, blank] if column.flags_blanks else [clipped]

    def _one_hot(self, column: Category | Id) -> str:
        places = self._as_matrix(self._places(column, unknown=UNKNOWN))
        return self._writer.op("Equal", places, self._writer.constant(np.arange(len(column.values))))

    def _places(self, column: Category | Id, unknown: int) -> str:
        """Each cell's place among the column's values, from tables that the column itself has filled."""
        writer, op = self._writer, self._writer.op
        known = [*column.values, *getattr(column, "rare", ()), *map(canonical, self._blanks(column))]
        table = self._numbered(column, _spellings([*known, *BLANKS, *TRUTHS]))
        width = 1 + max(len(spelling.split()) for spelling in table)
        words = self._words(column.name, width)
        spaced = op("StringConcat", words, self._text(" "))
        joined = functools.reduce(
            lambda left, right: op("StringConcat", left, right),
            (op("Gather", spaced, writer.constant(place), axis=1) for place in range(width)),
        )
        keys = [" ".join([*each.split(), *[""] * (width - len(each.split()))]) + " " for each in table]
        places = self._lookup(joined, list(table.values()), keys_strings=keys)

        # No table could list every count of leading zeros, so digits are also looked up by their value.
        digits = (each for each in table if each.isascii() and each.isdigit() and len(each) <= _MOST_DIGITS)
        padded = self._numbered(column, dict.fromkeys(each.zfill(2 * _MOST_DIGITS) for each in digits))
        if wholes := {int(each): place for each, place in padded.items() if each}:
            is_whole = op("RegexFullMatch", joined, pattern=rf"0*[0-9]{{1,{_MOST_DIGITS}}}(\.00?)? +")
            text = op("Where", is_whole, op("Gather", words, writer.constant(0), axis=1), self._text("-1"))
            value = writer.cast(writer.cast(text, np.float64), np.int64)
            by_value = self._lookup(value, list(wholes.values()), keys_int64s=list(wholes))
            places = op("Where", op("Equal", places, writer.constant(UNKNOWN)), by_value, places)
        return op("Where", op("Equal", places, writer.constant(UNKNOWN)), writer.constant(unknown), places)

    def _numbered(self, column: Category | Id, spellings: Iterable[str]) -> dict[str, int]:
        """The place that `predict` gives a blank, and each of these spellings that it knows."""
        spellings, blanks = ["", *spellings], set(map(canonical, self._blanks(column)))
        names = ["" if name in blanks else name for name in map(canonical, spellings)]
        places = column.numbered(Labels(np.arange(len(names), dtype=np.int32), names, spellings)).tolist()
        return {
            each: place for each, place in zip(spellings, places, strict=True) if place != UNKNOWN or not each
        }

    def _words(self, name: str, width: int) -> str:
        """Each cell's words as [N, width], of which the last holds all that remain. Spaces are dropped."""
        writer = self._writer
        # The result is as wide as its longest row, so one more row holds it at `width`.
        cells = writer.op("Concat", self._text([" ".join("." * width)]), name, axis=0)
        words = writer.op("StringSplit", cells, maxsplit=width - 1)
        writer.nodes[-1].output.append(writer.fresh_name("word_counts"))
        return writer.op("Slice", words, writer.constant([1]), writer.constant([np.iinfo(np.int64).max]))

    def _lookup(self, cells: str, places: list[int], **keys: Any) -> str:
        return self._writer.op(
            "LabelEncoder", cells, domain="ai.onnx.ml", values_int64s=places, default_int64=UNKNOWN, **keys
        )

    def _blanks(self, column: RawColumn) -> list[str]:
        return blanks_of(column.name, self._encoding.dialect.blanks or [])

    def _as_matrix(self, values: str) -> str:
        return self._writer.op("Unsqueeze", values, self._writer.constant([1]))

    def _text(self, text: str | list[str]) -> str:
        return self._writer.weight("text", np.array(text, object))


def _spellings(labels: Iterable[str]) -> list[str]:
    """The labels as other programs may have saved them. Some of these spellings may mean something else."""
    found: dict[str, None] = {}
    for label in filter(None, labels):
        forms = dict.fromkeys([label, label.replace(".", ","), unicodedata.normalize("NFD", label)])
        cases = (
            case(form) for form in forms for case in (str, str.lower, str.upper, str.title, str.capitalize)
        )
        endings = _ENDINGS if label.lstrip("-").isdigit() else _ENDINGS[:2]
        for spelling in dict.fromkeys(cases):
            found |= dict.fromkeys([spelling.removesuffix(".").strip(), *(spelling + end for end in endings)])
    return [*found, "NaN", "NaT"]
