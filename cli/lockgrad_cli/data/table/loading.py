"""Loading a training table: parse it, hold out the validation rows, fit the columns and encode them."""

import dataclasses
import itertools
from collections.abc import Collection

import numpy as np

from lockgrad.errors import ArgumentError
from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data import splitting
from lockgrad_cli.data.assignment import SplitBasis, assign_rows, holds_rows_out
from lockgrad_cli.data.encoding import Floats, Integers, Mask, NewData, Task
from lockgrad_cli.data.hashing import Hashes, hash_numbers, hash_text, scrambled
from lockgrad_cli.data.source import Dataset, LoadOptions
from lockgrad_cli.data.table.columns import Labels, as_numbers
from lockgrad_cli.data.table.encoding import TableEncoding, skip_rows_without
from lockgrad_cli.data.table.fitting import MOST_COPIES, TableFitter
from lockgrad_cli.data.table.formats import TableReader, open_table
from lockgrad_cli.data.table.formats.reader import loose
from lockgrad_cli.data.table.keys import SplitColumn, TableFile, TableKeys
from lockgrad_cli.data.table.leaks import LeakDetector
from lockgrad_cli.data.table.parsing import ParsedTable, parse
from lockgrad_cli.data.table.profile import has_id_name
from lockgrad_cli.data.table.store import in_threads
from lockgrad_cli.data.table.targets import TargetFitter
from lockgrad_cli.data.table.words import hash_words

MOST_TARGETS_CHECKED = 10
# A text of this many words does not come twice by chance.
WORDS_OF_A_COPY = 8


def load_table(source: TableKeys, options: LoadOptions) -> Dataset:
    earlier = options.earlier(TableEncoding)
    table = open_table(source.path, source, source.named_columns, earlier.dialect if earlier else None)
    fitter = _fitter(source, options, table)
    used = [*fitter.ids, *fitter.texts, *fitter.features, *source.outcomes]
    with parse(table, source, used + _columns_for_split(source, options, table)) as parsed:
        fitter.choose_parsers(parsed)
        _skip_unusable_rows(source, fitter, parsed)
        inputs = [name for name in parsed.parsers if name not in source.outcomes]
        keys = groups = row_keys(parsed, inputs, source.targets)
        if isinstance(source.split, SplitColumn) and source.split.group:
            groups = _group_keys(parsed, source.split.group, keys)
        basis = _split_basis(source, options, parsed, groups, fitter.targets)
        assignment = assign_rows(basis, source.validation, options, table.notes)
        encoding = fitter.fit(parsed, np.flatnonzero(assignment.learned_from))
        for target in fitter.targets[:MOST_TARGETS_CHECKED]:
            leaks = LeakDetector(parsed, target.name, target.task, keys, inputs, source.ids, source.outcomes)
            _note_leaks(source, leaks, groups, assignment.held_out)
        del keys, groups, basis  # before the encoded rows take their room
        fields = encoding.encode(parsed, encoding.fields)
    whole = dataclasses.replace(Dataset.whole(fields, encoding, table.notes), records=parsed.records)
    if isinstance(source.validation, TableFile):
        dialect = source.validation.over(source)
        data = NewData(path=source.validation.path, fields=list(fields), dialect=dialect)
        whole = splitting.with_validation_file(whole, data)
    return assignment.applied_to(whole)


def _fitter(source: TableKeys, options: LoadOptions, table: TableReader) -> TableFitter:
    if options.pretrained:
        from lockgrad_cli.data.table.token_fitting import TokenFitter

        return TokenFitter(source, options, table)
    for key in ("max_tokens", "buckets"):
        if getattr(source, key):
            raise ArgumentError(key, "is for the tokens of a pretrained model; remove it")
    return TableFitter(source, options, table)


def _skip_unusable_rows(source: TableKeys, fitter: TableFitter, parsed: ParsedTable) -> None:
    """Leave out the rows of weight 0, find the targets' classes, and leave out the rows without a target."""
    table = parsed.table
    if len({table.place(name) for name in source.outcomes}) < len(source.outcomes):
        raise table.refusal(
            f"`data.target` and `data.weight` name one column twice: {listed(source.outcomes)}"
        )
    if source.weight and (unweighted := parsed.numbers(source.weight) == 0).any() and not unweighted.all():
        rows = counted(int(unweighted.sum()), "row")
        table.note(f"Skipped {rows} of {table.path.name} whose {quoted(source.weight)} is 0.")
        parsed.keep(~unweighted)
    for target in fitter.targets:
        target.find_classes()
    skip_rows_without({each.name: each.classes for each in fitter.targets}, parsed)
    if source.weight:
        parsed.weights(source.weight)


def _columns_for_split(source: TableKeys, options: LoadOptions, table: TableReader) -> list[str]:
    """The column that the split goes by, or else those that it perhaps should: they may be no features."""
    if isinstance(source.split, SplitColumn):
        if table.place(source.split.name) in map(table.place, source.targets):
            raise table.refusal(
                f"`data.split` names the target {quoted(source.split.name)}; name another column"
            )
        return [source.split.name]
    if source.split or not holds_rows_out(source.validation, options):
        return []
    named = {table.place(name): name for name in source.named_columns}
    ids = [name for place, name in enumerate(table.names) if place not in named and has_id_name(name)]
    return [*source.exclude, *(name for name in ids if len(table.matches(name)) == 1)]


def _note_leaks(source: TableKeys, leaks: LeakDetector, groups: Hashes, held_out: Mask) -> None:
    parsed, target = leaks.parsed, quoted(leaks.target)
    ids = leaks.leaking_ids() if source.split is None and held_out.any() else []
    if ids and _is_on_both_sides(parsed, ids[0], held_out):
        parsed.table.note(
            f"The rows of one {quoted(ids[0])} nearly always share their {target}, and validation has the "
            "same ones as training, so it flatters the model on new ones. To hold out whole groups, set "
            f"`data.split.group` to {quoted(ids[0])}; if only known ones matter, `data.split: stratified`."
        )
        return  # whatever else is the same in all the rows of an id would seem to give the target away
    if suspects := leaks.giving_away(groups):
        key = "list it in `data.exclude`" if source.features is None else "take it out of `data.features`"
        alone = "alone gives" if len(suspects) == 1 else "each give"
        note = (
            f"{listed(suspects)} {alone} {target} away. If a column is not known before the target is, {key}."
        )
        profiles = (parsed.profiles[name] for name in suspects)
        repeating = (each for each in profiles if each.repeats and each.distinct > 2)
        if held_out.any() and (first := next(repeating, None)):
            note += (
                f" If the rows of one {quoted(first.name)} are one case, other columns may tell which: "
                f"set `data.split.group` to {quoted(first.name)}."
            )
        parsed.table.note(note)


def _is_on_both_sides(parsed: ParsedTable, name: str, held_out: Mask) -> bool:
    codes = parsed.labels(name).codes
    return bool(np.isin(codes[held_out], codes[~held_out]).mean() > 0.1)


def row_keys(parsed: ParsedTable, inputs: Collection[str], targets: Collection[str]) -> Hashes:
    """A key for each row, which its copies share: the rows that are alike in all the input columns.

    Free text is often what differs between copies, so it parts only rows that are too many to be copies.
    A few rows that have the same long text are copies, whatever else they hold.
    """
    keys = np.zeros(parsed.count, np.uint64)
    for hashes in in_threads(lambda name: _hash_column(parsed, name), inputs, parsed.count):
        keys += hashes
    texts = [hash_words(name, parsed) for name in parsed.texts]
    if texts:
        hashes, lengths = (np.sum(each, axis=0) for each in zip(*texts, strict=True))
        most = min(MOST_COPIES, parsed.count / 4)
        keys += hashes * (_group_sizes(keys) > most)
        sharing = _group_sizes(hashes)
        keys = np.where((lengths >= WORDS_OF_A_COPY) & (sharing > 1) & (sharing <= most), hashes, keys)
    columns = itertools.chain((each for each, _ in texts), (_hash_column(parsed, name) for name in inputs))
    if splitting.repeat_by_nature(keys, columns):
        return splitting.unique_keys(sum((_hash_column(parsed, name) for name in targets), keys))
    return keys


def _group_sizes(keys: Hashes) -> Integers:
    """For each row, how many rows have its key."""
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return sizes[groups]


def _hash_column(parsed: ParsedTable, name: str) -> Hashes:
    values, salt = parsed.values(name), hash_text(loose(name))
    return _hash_labels(values, salt) if isinstance(values, Labels) else hash_numbers(values, salt)


def _hash_labels(labels: Labels, salt: int) -> Hashes:
    known, each_once = labels.distinct(), np.arange(len(labels.names), dtype=np.int32)
    places = dataclasses.replace(labels, codes=each_once).numbered(known)
    return scrambled(np.fromiter(map(hash_text, known), np.uint64), salt)[places][labels.codes]


def _split_basis(
    source: TableKeys, options: LoadOptions, parsed: ParsedTable, keys: Hashes, targets: list[TargetFitter]
) -> SplitBasis:
    """What the split goes by. Unless it is by time or random, the rows of one key stay together."""
    split, target = source.split, None
    if split == "random" or not holds_rows_out(source.validation, options):
        return SplitBasis(parsed.count)
    if isinstance(split, SplitColumn) and split.time:
        return SplitBasis(parsed.count, times=_times(parsed, split.time))
    if classes := [each.name for each in targets if each.task is not Task.VALUES]:
        target = np.nan_to_num(as_numbers(parsed.labels(classes[0])) + 1).astype(np.int64)
    elif targets:
        return SplitBasis(parsed.count, keys=keys, target=parsed.numbers(targets[0].name))
    return SplitBasis(parsed.count, keys=keys, target=target)


def _group_keys(parsed: ParsedTable, name: str, row_keys: Hashes) -> Hashes:
    """A key for each row, which its group shares. A row with no group keeps its own."""
    labels = parsed.labels(name)
    if len([*filter(None, labels.distinct())]) < 2:
        raise _split_refusal(parsed, f"two groups or more, and {quoted(name)} has fewer")
    blank = np.isnan(as_numbers(labels))
    if blank.any():
        parsed.table.note(f"Split {counted(int(blank.sum()), 'row')} with no {quoted(name)} row by row.")
    return np.where(blank, row_keys, _hash_labels(labels, 0))


def _times(parsed: ParsedTable, name: str) -> Floats:
    profile = parsed.profiles[name]
    if not (profile.holds_dates or profile.holds_numbers):
        needs = f"dates or numbers to find the latest rows, and {quoted(name)} holds neither"
        raise _split_refusal(parsed, needs)
    times = parsed.numbers(name)
    blank = np.isnan(times)
    if blank.all() or np.nanmin(times) == np.nanmax(times):
        raise _split_refusal(parsed, f"two times or more, and {quoted(name)} has fewer")
    if blank.any():
        parsed.table.note(f"Kept {counted(int(blank.sum()), 'row')} with no {quoted(name)} in training.")
    return times


def _split_refusal(parsed: ParsedTable, needs: str) -> Exception:
    return parsed.table.refusal(f"`data.split` needs {needs}; name another column")
