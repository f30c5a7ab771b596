"""The rows that a run validated on, found again in its data."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lockgrad.core.dtypes import Array
from lockgrad_cli.data import Encoding, Images, NewData, Rows, Table, TableEncoding
from lockgrad_cli.data.table.source import TableFile
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.inference.keeping import ALL, kept_columns
from lockgrad_cli.job.inference.trained import Trained
from lockgrad_cli.job.inference.writing import Columns
from lockgrad_cli.job.launch import load_data


def held_out_rows(run: Trained, keep: Sequence[str]) -> tuple[Rows, Columns]:
    """The rows, and the columns that tell which they are: a table's own, or else an `index` from 0."""
    source, fields = run.config.data, run.predictor.fields
    validation = getattr(source, "validation", None)
    if validation is None:
        raise InputError(f"{run.folder.path} held no rows out: its config has no `data.validation`")
    dataset = load_data(run.config, run.encoding)
    if dataset.fingerprint != run.folder.read_summary().data_fingerprint:
        raise InputError(
            f"the data of {run.folder.path} has changed since it trained, so the rows that it held out "
            "cannot be found; if you have a copy from then, name it with `--set data.path=PATH`"
        )
    assert dataset.validation is not None
    records, path = dataset.held_out_records, getattr(validation, "path", None)
    chosen = slice(None) if records is None else records
    if isinstance(source, Table):
        dialect = validation.over(source) if isinstance(validation, TableFile) else source
        data = NewData(path=path or source.path, fields=fields, dialect=dialect)
        if records is not None:
            chosen = _filled_records(run.encoding, data)[records]
        kept = kept_columns(run, data, keep or [ALL])
        rows = Rows({name: values[chosen] for name, values in run.encoding.read(data).fields.items()})
        return rows, {name: cells[chosen] for name, cells in kept.items()}
    split = dataset.validation
    rows = Rows({name: split.fields[name][split.rows] for name in fields}, prebatched=run.encoding.prebatched)
    if isinstance(source, Images):
        names = run.read(path or source.path, run.encoding.fields).names
        return dataclasses.replace(rows, names=np.array(names, object)[chosen].tolist()), {}
    return rows, {} if records is None or rows.prebatched else {"index": records}


def _filled_records(encoding: Encoding, data: NewData) -> Array:
    """The places of the records that training numbers. It passes over empty ones, and `predict` does not."""
    assert isinstance(encoding, TableEncoding)
    return np.flatnonzero(np.concatenate([~block.empty for block in encoding.open(data).blocks()]))
