"""Free text as a bag of terms: a cell's words, and its pairs of neighbouring words."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lockgrad_cli.data.encoding import Array, Integers
from lockgrad_cli.data.hashing import Hashes, hash_text, scrambled
from lockgrad_cli.data.table.cells import UNSPACED, matching
from lockgrad_cli.data.table.columns import Text
from lockgrad_cli.data.table.formats.reader import loose
from lockgrad_cli.data.table.parsing import ParsedTable

MOST_TERMS = 32_767
MOST_TERMS_IN_ROW = 256
# The rows of a large table hold fewer terms, so that a column takes about this many ids at most.
MOST_IDS = 1 << 27
# The terms of a large table are counted on a sample of its training rows, of about this size.
COUNTED_BYTES = 1 << 23
PIECE_BYTES = 1 << 20
_ALONE = rf"[{UNSPACED}\p{{So}}\p{{Sc}}!?]"


def split_words(text: pa.Array) -> tuple[pa.Array, Integers]:
    """The cells' words in lower case, and the row of each.

    A character of a script without spaces is a word, and so is an emoji, a currency sign, `!` or `?`.
    """
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKD"))
    text = pc.replace_substring_regex(text, "['’\ufe0f]", "")
    text = pc.replace_substring_regex(text, r"[^ \pL\pN\pM\p{So}\p{Sc}!?]+", " ")
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(text, rf"{_ALONE}\pM*", r" \0 "))
    words = lists.flatten()
    filled = np.asarray(pc.binary_length(words)) > 0
    return words.filter(filled), np.asarray(pc.list_parent_indices(lists))[filled]


def split_terms(text: pa.Array) -> tuple[pa.Array, Integers]:
    """The cells' words and pairs of words, and the row of each."""
    words, rows = split_words(text)
    firsts = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = pc.binary_join_element_wise(words.take(firsts), words.take(firsts + 1), " ")
    return pa.concat_arrays([words, pairs]), np.concatenate([rows, rows[firsts]])


def fit_text(name: str, parsed: ParsedTable, rows: Integers) -> Text:
    """The vocabulary of the training `rows`: the commonest of the terms that two of them or more have."""
    sample = _sample(name, parsed, rows)
    terms, places = split_terms(sample)
    coded = terms.dictionary_encode()
    places, codes = _distinct(places, np.asarray(coded.indices))
    counts = np.bincount(codes, minlength=len(coded.dictionary))
    counted = pa.table({"term": coded.dictionary, "rows": counts, "code": np.arange(len(counts))})
    kept = counted.filter(counts > 1).sort_by([("rows", "descending"), ("term", "ascending")])[:MOST_TERMS]
    kept = kept.append_column("is_pair", [matching(kept["term"].combine_chunks(), " ")])
    kept = kept.sort_by([("is_pair", "ascending"), ("rows", "ascending"), ("term", "ascending")])
    lengths = np.bincount(places[np.isin(codes, kept["code"].to_numpy())])
    needed = np.percentile(lengths[lengths > 0], 99, method="higher") if lengths.any() else 1
    length = int(min(needed, MOST_TERMS_IN_ROW, max(MOST_IDS // parsed.count, 32)))
    return Text(name=name, terms=kept["term"].to_pylist(), length=-(-length // 8) * 8)


def encode_text(column: Text, parsed: ParsedTable) -> Array:
    """For each row, the ids of its different terms in rising order, and then padding."""
    vocabulary, first = pa.array(column.terms, pa.string()), 0
    bags = np.zeros((parsed.count, column.length), np.int32)
    for text in _pieces(parsed.text(column.name)):
        terms, rows = split_terms(text)
        places = np.asarray(pc.index_in(terms, vocabulary).fill_null(-1))
        rows, ids = _distinct(rows[places >= 0], places[places >= 0] + 1)
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        fits = slots < column.length
        bags[first + rows[fits], slots[fits]] = ids[fits]
        first += len(text)
    return bags


def hash_words(name: str, parsed: ParsedTable) -> tuple[Hashes, Integers]:
    """A hash of each row's words, which case, punctuation and spacing do not change, and their count."""
    hashes, counts = [], []
    for text in _pieces(parsed.text(name)):
        words, rows = split_words(text)
        coded = words.dictionary_encode()
        own = np.fromiter(map(hash_text, coded.dictionary.to_pylist()), np.uint64)[np.asarray(coded.indices)]
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        hashes.append(np.zeros(len(text), np.uint64))
        np.add.at(hashes[-1], rows, scrambled(own + slots.astype(np.uint64)))
        counts.append(np.bincount(rows, minlength=len(text)))
    return scrambled(np.concatenate(hashes), hash_text(loose(name))), np.concatenate(counts)


def _sample(name: str, parsed: ParsedTable, rows: Integers) -> pa.Array:
    """The text of these rows, or of as many as are counted. Which ones does not depend on their order."""
    sizes = np.concatenate([np.asarray(pc.binary_length(text), np.int64) for text in parsed.text(name)])
    if sizes[rows].sum() > COUNTED_BYTES:
        cells = (cell for text in parsed.text(name) for cell in text.to_pylist())
        rows = rows[np.argsort(np.fromiter(map(hash_text, cells), np.uint64)[rows])]
        rows = rows[: 2 + np.searchsorted(np.cumsum(sizes[rows]), COUNTED_BYTES)]
    chosen, parts, first = np.zeros(parsed.count, bool), [], 0
    chosen[rows] = True
    for text in parsed.text(name):
        parts.append(text.filter(chosen[first : first + len(text)]))
        first += len(text)
    return pa.concat_arrays(parts)


def _pieces(arrays: Iterable[pa.Array]) -> Iterable[pa.Array]:
    """The arrays in slices of about `PIECE_BYTES`, since their terms take many times their room."""
    for text in arrays:
        step = max(len(text) * PIECE_BYTES // (text.nbytes + 1), 1)
        yield from (text[first : first + step] for first in range(0, len(text), step))


def _distinct(rows: Integers, codes: Array) -> tuple[Integers, Integers]:
    """The different pairs of a row and a code, sorted."""
    both = np.sort(rows << 32 | codes)
    both = both[np.diff(both, prepend=-1) != 0]
    return both >> 32, both & 0xFFFFFFFF
