"""Rows of different lengths: finding their real tokens, and padding them in one way.

However a file pads them, a field of sequences holds each row's tokens first and then zeros, and is as long
as its longest row. A boolean field, `NAME_mask`, is true at the tokens.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.messages import counted, quoted
from lockgrad_cli.data.encoding import Array, Fields, Integers, Mask
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import require_memory

LIST_SUFFIXES = (".jsonl", ".ndjson", ".parquet")

Masks = dict[str, Mask]

_LONGEST_LINE = 1 << 26


@dataclass(frozen=True)
class TokenRule:
    """How to tell the real tokens of padded fields: by a padding value, or by a field of lengths."""

    padding: dict[str, int] = field(default_factory=dict)
    lengths: dict[str, str] = field(default_factory=dict)
    most: int | None = None
    """How many of a row's tokens are kept."""

    def masks(self, arrays: Fields, of_lists: Masks, target: str | None, origin: str) -> Masks:
        """Where the tokens are, in the fields that the rule names and in those that came as lists.

        A target as long as such a named field has a value for each of its tokens.
        """
        masks = dict(of_lists)
        named = [name for name in self.padding | self.lengths if name in arrays]
        for name in named:
            array, holder = arrays[name], f"{origin}: {quoted(name)}"
            if array.ndim < 2:
                raise InputError(f"{holder} has the shape {list(array.shape)}, and sequences need two axes")
            mask = masks.get(name, np.ones(array.shape[:2], bool))
            if name in self.padding:
                mask = mask & (array != self.padding[name]).reshape(*mask.shape, -1).any(axis=2)
            if (key := self.lengths.get(name)) in arrays:
                mask = mask & _mask_by_lengths(
                    mask.shape, arrays[key], f"{holder} has its lengths in `{key}`"
                )
            elif key and name not in of_lists:
                raise InputError(f"{holder} has its lengths in {quoted(key)}, and there is no such field")
            masks[name] = mask
        if target in arrays and target not in named:
            for name in [name for name in named if masks[name].shape == arrays[target].shape[:2]][:1]:
                masks[target] = masks[name] & masks.get(target, True)
        return masks

    def shortened(self, masks: Masks, origin: str, notes: list[str]) -> Masks:
        """The masks without the tokens past the `most` of each row."""
        if self.most is None or not masks:
            return masks
        if count := int(np.any([mask.sum(axis=1) > self.most for mask in masks.values()], axis=0).sum()):
            notes.append(
                f"Kept the first {self.most:,} tokens of {counted(count, 'longer row')} in {origin}."
            )
        return {name: mask & (mask.cumsum(axis=1) <= self.most) for name, mask in masks.items()}


def mask_names(masks: Masks, target: str | None) -> dict[str, str]:
    """The name of each field's mask. A target shares that of an input with its lengths, if there is one."""
    names = {name: f"{name}_mask" for name in masks}
    if target in masks:
        alike = (name for name in masks if name != target and _same_lengths(masks[name], masks[target]))
        names[target] = names[next(alike, target)]
    return names


def with_padding(tokens: Fields, masks: Masks, names: Mapping[str, str], origin: str) -> Fields:
    """The fields and their masks, where those of sequences are given as their tokens, end to end."""
    fields = dict(tokens)
    for name, mask in masks.items():
        tidy = _prefix_mask(mask.sum(axis=1))
        if not np.array_equal(fields.setdefault(names[name], tidy), tidy):
            problem = f"has other lengths than {quoted(names[name])}, which the model takes for its mask"
            raise InputError(f"{origin}: {quoted(name)} {problem}")
        fields[name] = _padded(tokens[name], tidy, f"{origin}: {quoted(name)}")
    return fields


def _same_lengths(first: Mask, second: Mask) -> bool:
    return np.array_equal(first.sum(axis=1), second.sum(axis=1))


def _prefix_mask(lengths: Integers) -> Mask:
    """[rows, the longest length], true at the first `lengths` places of each row."""
    return np.arange(max(lengths.max(), 1)) < lengths[:, None]


def _padded(tokens: Array, mask: Mask, holder: str) -> Array:
    """The tokens of all the rows, which lie end to end, in the places of `mask`. The rest are zero."""
    size = mask.size * math.prod(tokens.shape[1:]) * tokens.itemsize
    require_memory(size, f"{holder}, padded to {mask.shape[1]:,} tokens,", "shorten its longest rows")
    rows = np.zeros((*mask.shape, *tokens.shape[1:]), tokens.dtype)
    rows[mask] = tokens
    return rows


def _mask_by_lengths(shape: tuple[int, ...], lengths: Array, holder: str) -> Mask:
    """The mask that a field of lengths [rows] gives, or a field of 0 and 1 [rows, length]."""
    is_mask = lengths.shape == shape
    most = 1 if is_mask else shape[1]
    if not (is_mask or lengths.shape == shape[:1]) or not np.isin(lengths, np.arange(most + 1)).all():
        expected = f"a length from 0 to {shape[1]:,} for each row, or a 0 or 1 for each token"
        raise InputError(f"{holder}, which must hold {expected}")
    return lengths.astype(bool) if is_mask else np.arange(most) < lengths[:, None]


def read_lists(path: Path, target: str | None) -> tuple[Fields, Masks]:
    """The columns of a JSON Lines or Parquet file, and a mask for each that holds lists, which are padded."""
    import pyarrow as pa
    import pyarrow.json
    import pyarrow.parquet

    try:
        if path.suffix.lower() == ".parquet":
            table = pyarrow.parquet.read_table(path)
        else:
            table = pyarrow.json.read_json(path, pyarrow.json.ReadOptions(block_size=_LONGEST_LINE))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
    arrays, masks = {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True) if len(table) else ():
        holder = f"{path}: {quoted(name)}"
        values, lengths = _flattened(column.combine_chunks())
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        is_number = any(is_kind(values.type) for is_kind in kinds)
        if not is_number and name != target:
            arrays[name] = np.zeros(len(table), "U1")  # Text that is no target is never read.
            continue
        if values.null_count or any(each.min(initial=0) < 0 for each in lengths):
            raise InputError(f"{holder} has blanks, and every row needs a value; an empty list will do")
        tokens = values.to_numpy(zero_copy_only=False)
        tokens = tokens if is_number else tokens.astype(str)
        if any(len(np.unique(inner)) > 1 for inner in lengths[1:]):
            raise InputError(f"{holder} holds lists of lists, and only the outer ones may differ in length")
        tokens = tokens.reshape(-1, *(int(inner.max(initial=1)) for inner in lengths[1:]))
        if lengths:
            masks[name] = _prefix_mask(lengths[0])
        arrays[name] = _padded(tokens, masks[name], holder) if lengths else tokens
    return arrays, masks


def holds_sequences(path: Path, target: str | None) -> bool:
    """Whether a file's first record has a list of numbers, and only numbers besides the target."""
    import pyarrow as pa
    import pyarrow.parquet

    if path.suffix.lower() not in LIST_SUFFIXES:
        return False
    try:
        if path.suffix.lower() == ".parquet":
            record = next(pyarrow.parquet.ParquetFile(path).iter_batches(1)).to_pylist()[0]
        else:
            with path.open("rb") as file:
                record = dict(json.loads(file.readline(_LONGEST_LINE)))
        inputs = [np.array(value) for name, value in record.items() if name != target]
    except (OSError, ValueError, TypeError, StopIteration, RecursionError, pa.ArrowException):
        return False  # The reader of tables says what is wrong with the file.
    return any(each.ndim for each in inputs) and all(each.dtype.kind in "fiub" for each in inputs)


def _flattened(column: Any) -> tuple[Any, list[Integers]]:
    """The values within a column's lists, and the lengths of its lists at each depth. A blank has -1."""
    import pyarrow.compute as pc

    lengths = []
    while hasattr(column.type, "value_field"):
        lengths.append(pc.list_value_length(column).fill_null(-1).to_numpy().astype(np.int64))
        column = column.flatten()
    return column, lengths
