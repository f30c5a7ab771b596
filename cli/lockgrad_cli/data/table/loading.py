"""Loading a table for training: parse it, hold rows out, fit the encoding on the rest, and encode."""

import dataclasses

import numpy as np

from lockgrad.core.wording import listed, quoted
from lockgrad_cli.data.dataset import Dataset
from lockgrad_cli.data.division import validated_on, with_share
from lockgrad_cli.data.encoding import NewData, Task
from lockgrad_cli.data.hashing import Hashes
from lockgrad_cli.data.source import Loading
from lockgrad_cli.data.splitting import Mask
from lockgrad_cli.data.table.encoding import TableEncoding, skip_rows_without
from lockgrad_cli.data.table.fitting import Fitter
from lockgrad_cli.data.table.formats import Reader, open_table
from lockgrad_cli.data.table.leaks import Leaks, has_id_name, repeats
from lockgrad_cli.data.table.parsed import Parsed
from lockgrad_cli.data.table.share import draw_share, group_keys, row_keys
from lockgrad_cli.data.table.source import SplitColumn, Table, TableFile


def load_table(source: Table, loading: Loading) -> Dataset:
    earlier = loading.earlier(TableEncoding)
    table = open_table(source.path, source, source.named_columns, earlier.dialect if earlier else None)
    fitter = Fitter(source, loading, table)
    with fitter.parse(also=_columns_for_split(source, table)) as parsed:
        classes = fitter.classes(parsed)
        if source.target is not None:
            skip_rows_without(source.target, parsed, classes)
        inputs = [name for name in parsed.parsers if name != source.target]
        keys = groups = row_keys(parsed, inputs, source.target)
        if isinstance(source.split, SplitColumn) and source.split.group:
            groups = group_keys(parsed, source.split.group, keys)
        held_out, drawn = np.zeros(parsed.count, bool), None
        if isinstance(source.validation, float):
            held_out, drawn = draw_share(source, loading, parsed, groups)
        encoding = fitter.fit(parsed, np.flatnonzero(~held_out), classes)
        if source.target is not None:
            leaks = Leaks(parsed, source.target, loading.task is not Task.VALUES, keys, inputs, source.ids)
            _note_leaks(source, leaks, inputs, groups, held_out)
        del keys, groups  # before the encoded rows take their room
        fields = encoding.encode(parsed, encoding.fields)
    whole = dataclasses.replace(Dataset.whole(fields, encoding, table.notes), records=parsed.records)
    if isinstance(source.validation, TableFile):
        dialect = source.validation.over(source)
        data = NewData(path=source.validation.path, fields=list(fields), dialect=dialect)
        return validated_on(whole, encoding.read_validation(data))
    return with_share(whole, held_out, drawn) if held_out.any() else whole


def _columns_for_split(source: Table, table: Reader) -> list[str]:
    """The column that the split goes by, or else those that it perhaps should: they may be no features."""
    if isinstance(source.split, SplitColumn):
        if source.target and table.place(source.split.name) == table.place(source.target):
            raise table.refusal(f"`data.split` names the target {quoted(source.target)}; name another column")
        return [source.split.name]
    if source.split or not isinstance(source.validation, float):
        return []
    named = {table.place(name): name for name in source.named_columns}
    ids = [name for place, name in enumerate(table.names) if place not in named and has_id_name(name)]
    return [*source.exclude, *(name for name in ids if len(table.matches(name)) == 1)]


def _note_leaks(source: Table, leaks: Leaks, inputs: list[str], groups: Hashes, held_out: Mask) -> None:
    parsed, target = leaks.parsed, quoted(source.target)
    ids = []
    if source.split is None and held_out.any():
        ids = leaks.leaking_ids([name for name in parsed.chooser.surveys if name != source.target])
    if ids and _is_on_both_sides(parsed, ids[0], held_out):
        parsed.table.note(
            f"The rows of one {quoted(ids[0])} nearly always share their {target}, and validation has the "
            "same ones as training, so it flatters the model on new ones. To hold out whole groups, set "
            f"`data.split.group` to {quoted(ids[0])}; if only known ones matter, `data.split: stratified`."
        )
        return  # whatever else is the same in all the rows of an id would seem to give the target away
    if suspects := leaks.giving_away(inputs, groups):
        key = "list it in `data.exclude`" if source.features is None else "take it out of `data.features`"
        alone = "alone gives" if len(suspects) == 1 else "each give"
        note = (
            f"{listed(suspects)} {alone} {target} away. If a column is not known before the target is, {key}."
        )
        repeating = (each for each in map(parsed.survey, suspects) if repeats(each) and each.distinct > 2)
        if held_out.any() and (first := next(repeating, None)):
            note += (
                f" If the rows of one {quoted(first.name)} are one case, other columns may tell which: "
                f"set `data.split.group` to {quoted(first.name)}."
            )
        parsed.table.note(note)


def _is_on_both_sides(parsed: Parsed, name: str, held_out: Mask) -> bool:
    codes = parsed.labels(name).codes
    return bool(np.isin(codes[held_out], codes[~held_out]).mean() > 0.1)
