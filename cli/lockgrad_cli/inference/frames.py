"""A table in memory, in the shapes that Python code holds one in, as an Arrow table."""

import contextlib
import datetime
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from lockgrad.messages import counted, quoted
from lockgrad_cli.errors import InputError

_SHAPES = "a data frame, a dict of columns, a list of records, or one record as a dict"
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def arrow_table(data: Any) -> pa.Table:
    """The table of a data frame, a dict of columns, a list of records, or one record."""
    if isinstance(data, Mapping):
        columns = _columns_of_mapping(data)
    elif getattr(data, "ndim", None) == 1 and hasattr(data, "to_dict"):  # One row of a pandas frame.
        columns = _columns_of_records([data.to_dict()])
    elif hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__"):
        with contextlib.suppress(*_CONVERSION_ERRORS):
            if not any(map(_is_pandas_own, (table := pa.table(data)).schema.types)):
                return table
        columns = {name: data[name] for name in data.columns}  # Some column has to become text.
    elif _is_sequence(data):
        columns = _columns_of_records(list(data))
    else:
        raise InputError(f"the data is a {type(data).__name__}; give a path, {_SHAPES}")
    arrays = {str(name): _array(cells) for name, cells in columns.items()}
    if not any(map(len, arrays.values())):
        raise InputError("the data has no rows")
    shortest, *_, longest = sorted([*arrays, *arrays], key=lambda name: len(arrays[name]))
    if len(arrays[shortest]) != len(arrays[longest]):
        sizes = (f"{quoted(name)} has {counted(len(arrays[name]), 'value')}" for name in (shortest, longest))
        raise InputError(f"the data's columns differ in length: {' and '.join(sizes)}")
    return pa.table(arrays)


def _columns_of_mapping(data: Mapping[Any, Any]) -> Mapping[Any, Any]:
    if all(isinstance(cells, Mapping) for cells in data.values()):
        # `frame.to_dict()` keys each column's cells by the row's index.
        rows = dict.fromkeys(row for cells in data.values() for row in cells)
        return {name: [cells.get(row) for row in rows] for name, cells in data.items()}
    single = [name for name, cells in data.items() if not _is_sequence(cells)]
    if len(single) == len(data):
        return _columns_of_records([data])
    if single:
        raise InputError(
            f"the data's {quoted(single[0])} is one value, while other keys hold several; "
            "give a list for each column, or put one record in a list"
        )
    return data


def _columns_of_records(records: list[Any]) -> Mapping[Any, Any]:
    for number, record in enumerate(records, start=1):
        if not isinstance(record, Mapping):
            raise InputError(f"row {number:,} of the data has no column names; give {_SHAPES}")
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _is_sequence(value: object) -> bool:
    is_single = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_single


def _array(cells: Any) -> pa.Array:
    """A column of one type, which is text if its values have no other in common."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if getattr(cells, "dtype", object) != np.dtype(object):
        with contextlib.suppress(*_CONVERSION_ERRORS):
            if not _is_pandas_own((array := pa.array(cells)).type):
                return array
    values = [_plain(value) for value in cells]
    try:
        return pa.array(values)
    except _CONVERSION_ERRORS:
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def _is_pandas_own(kind: pa.DataType) -> bool:
    """Whether a type is one of pandas' additions to Arrow: periods, and the intervals of `pandas.cut`."""
    return getattr(getattr(kind, "value_type", kind), "extension_name", "").startswith("pandas.")


def _plain(value: Any) -> Any:
    """None for each kind of blank, and a date as text, which keeps its offset from UTC."""
    # pandas is no dependency, so its blanks are known by name. NaN alone differs from itself.
    if type(value).__name__ in ("NAType", "NaTType") or (np.isscalar(value) and value != value):
        return None
    return str(value) if isinstance(value, datetime.date | np.datetime64) else value
