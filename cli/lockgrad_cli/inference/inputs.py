"""What `predict` takes from its input besides the model's fields: kept columns, and the held-out rows."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.messages import listed
from lockgrad_cli.data import Dataset, Encoding, Images, NewData, Rows, Table, TableEncoding
from lockgrad_cli.data.table.keys import TableFile
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.inference.writing import Columns
from lockgrad_cli.runs.formatting import safe_cell
from lockgrad_cli.train.datasets import load_data

if TYPE_CHECKING:
    from lockgrad_cli.data.table.formats import TableReader


ALL = "all"


def check_keepable(run: TrainedModel, keep: Sequence[str]) -> None:
    if keep and not isinstance(run.encoding, TableEncoding):
        raise InputError(
            f"--keep copies a table's columns, and this run's data is `{run.config.data.type_name}`"
        )


def kept_columns(run: TrainedModel, data: NewData, keep: Sequence[str]) -> Columns:
    """The text of the named columns, for every record. Each of `keep` is names with commas, or `all`."""
    if not keep:
        return {}
    assert isinstance(run.encoding, TableEncoding)
    table = run.encoding.open(data)
    places = list(dict.fromkeys(place for names in keep for place in _places(table, names)))
    parts: dict[int, list[str | None]] = {place: [] for place in places}
    for block in table.blocks(spelt=True):
        for place in places:
            parts[place] += block.columns[place].to_pylist()
    columns: Columns = {}
    for place in places:
        columns[unused_name(table.spelt_names[place], columns)] = np.array(parts.pop(place), object)
    return columns


def _places(table: "TableReader", names: str) -> Sequence[int]:
    if names == ALL:
        return range(len(table.names))
    # A column's own name may hold a comma.
    return [table.place(name) for name in ([names] if table.matches(names) else names.split(","))]


def unused_name(name: str, *taken: Columns) -> str:
    """A kept column's name, after `input_` if another column has it."""
    while any(name in columns for columns in taken):
        name = f"input_{name}"
    return name


def formula_notes(kept: Columns) -> list[str]:
    """What to say if CSV cannot hold the kept cells exactly."""
    marked = [
        name
        for name, cells in kept.items()
        if cells.dtype == object and any(cell and safe_cell(cell) != cell for cell in cells)
    ]
    if not marked:
        return []
    return [
        f"Put a ' before the cells of {listed(marked, 5)} that a spreadsheet would run as formulas; "
        "--json gives them unchanged."
    ]


def unchanged_data(run: TrainedModel, needed: str, other_way: str = "") -> Dataset:
    """The dataset that a run trained on, read again for what is `needed`. Refused if it moved or changed."""
    advice = "name it with `--set data.path=PATH`" + other_way
    if missing := [path for path in run.data_paths if not path.exists()]:
        problem = f"needs its data to find {needed}, and {missing[0]} is not there"
        raise InputError(f"{run.folder.path} {problem}; if it has moved, {advice}")
    dataset = load_data(run.config, run.encoding)
    if dataset.fingerprint != run.folder.read_summary().data_fingerprint:
        raise InputError(
            f"the data of {run.folder.path} has changed since it trained, so {needed} "
            f"cannot be found; if you have a copy from then, {advice}"
        )
    return dataset


def validated_data(run: TrainedModel) -> Dataset:
    """The dataset of a run that validated, with the very rows that it held out."""
    if getattr(run.config.data, "validation", None) is None and not run.config.draws_folds:
        raise InputError(f"{run.folder.path} held no rows out: its config has no `data.validation`")
    return unchanged_data(run, "the rows that it held out")


def held_out_rows(run: TrainedModel, keep: Sequence[str]) -> tuple[Rows, Columns]:
    """The rows that a run validated on, and columns to identify them: a table's own, or an `index`."""
    source, fields, dataset = run.config.data, run.predictor.fields, validated_data(run)
    validation = getattr(source, "validation", None)
    assert dataset.validation is not None
    records, path = dataset.held_out_records, getattr(validation, "path", None)
    chosen = slice(None) if records is None else records
    split, names = dataset.validation, [*fields, *filter(None, [run.encoding.fold_field])]
    rows = Rows(
        {name: split.fields[name].take(split.rows, axis=0) for name in names},
        prebatched=run.encoding.prebatched,
    )
    if isinstance(source, Table):
        dialect = validation.over(source) if isinstance(validation, TableFile) else source
        data = NewData(path=path or source.path, fields=fields, dialect=dialect)
        kept = kept_columns(run, data, keep or [ALL])
        if records is None:  # A validation file's rows with no target are predicted too.
            return Rows(run.encoding.read(data).fields), kept
        chosen = _filled_records(run.encoding, data)[records]
        return rows, {name: cells[chosen] for name, cells in kept.items()}
    if isinstance(source, Images):
        files = run.read(path or source.path, run.encoding.fields).names
        return dataclasses.replace(rows, names=np.array(files, object)[chosen].tolist()), {}
    return rows, {} if records is None or rows.prebatched else {"index": records}


def _filled_records(encoding: Encoding, data: NewData) -> Array:
    """The places of the records that training numbers. It passes over empty ones, and `predict` does not."""
    assert isinstance(encoding, TableEncoding)
    return np.flatnonzero(np.concatenate([~block.empty for block in encoding.open(data).blocks()]))
