"""Loading a table for training: parse it, hold rows out, fit the encoding on the rest, and encode."""

from lockgrad_cli.data.dataset import Dataset, Split
from lockgrad_cli.data.encoding import NewData
from lockgrad_cli.data.source import Loading, divide_rows
from lockgrad_cli.data.table.encoding import skip_rows_without
from lockgrad_cli.data.table.fitting import Fitter
from lockgrad_cli.data.table.formats import open_table
from lockgrad_cli.data.table.source import Table, TableFile


def load_table(source: Table, loading: Loading) -> Dataset:
    table = open_table(source.path, source, source.named_columns)
    fitter = Fitter(source, loading, table)
    with fitter.parse() as parsed:
        classes = fitter.classes(parsed)
        if source.target is not None:
            skip_rows_without(source.target, parsed, classes)
        training_rows, held_out_rows = divide_rows(parsed.count, source.validation, loading.seed)
        encoding = fitter.fit(parsed, training_rows, classes)
        fields = encoding.encode(parsed, encoding.fields)
    held_out = None if held_out_rows is None else Split(fields, held_out_rows)
    if isinstance(source.validation, TableFile):
        keys = source.validation.over(source)
        rows = encoding.read_validation(
            NewData(path=source.validation.path, fields=list(fields), dialect=keys)
        )
        held_out = Split.whole(rows.fields)
        for note in rows.notes:
            table.note(note)
    return Dataset(
        training=Split(fields, training_rows), validation=held_out, encoding=encoding, notes=table.notes
    )
