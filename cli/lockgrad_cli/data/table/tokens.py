"""A table's texts as a pretrained model's tokens: one column, or a pair that the model reads together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lockgrad.messages import counted
from lockgrad_cli.data.encoding import Array, Fields
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.table.columns import Tokens
from lockgrad_cli.data.table.parsing import ParsedTable
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.memory import require_memory

if TYPE_CHECKING:
    import tokenizers

IDS, MASK, TYPES = "input_ids", "attention_mask", "token_type_ids"
_ROWS_AT_ONCE = 512  # The library takes a hundred bytes or so for each token.


def encode_tokens(tokens: Tokens, parsed: ParsedTable, files: ModelFiles) -> Fields:
    """The rows' ids, mask and token types, padded with zeros. A note counts the rows that were cut."""
    table, size = parsed.table, parsed.count * tokens.most * 6
    what = f"{table.path}: {counted(parsed.count, 'row')} of {tokens.most:,} tokens"
    require_memory(size, what, "use fewer rows, or lower `data.max_tokens`")
    ids, types = (np.zeros((parsed.count, tokens.most), dtype) for dtype in (np.int32, np.uint8))
    lengths, cut = np.zeros(parsed.count, np.int64), 0
    for row, each in enumerate(_tokenized(tokens, parsed, files)):
        lengths[row] = length = len(each)
        ids[row, :length], types[row, :length] = each.ids, each.type_ids
        cut += bool(each.overflowing)
    if cut:
        kind = "pairs of texts" if tokens.names[1:] else "texts"
        table.note(
            f"Cut {cut:,} of the {parsed.count:,} {kind} in {table.path.name} "
            f"to {tokens.most:,} tokens (`data.max_tokens`)."
        )
    fields: dict[str, Array] = {IDS: ids, MASK: np.arange(tokens.most) < lengths[:, None], TYPES: types}
    return {name: fields[name] for name in tokens.fields}


def _tokenized(tokens: Tokens, parsed: ParsedTable, files: ModelFiles) -> Iterator["tokenizers.Encoding"]:
    """Each row's tokens. Of a pair that is too long, the longer text loses its end first."""
    columns = [pa.chunked_array(list(parsed.text(name, verbatim=True)), pa.string()) for name in tokens.names]
    tokenizer = Tokenizer.of(files).backend(tokens.most)
    for first in range(0, parsed.count, _ROWS_AT_ONCE):
        texts = [column[first : first + _ROWS_AT_ONCE].to_pylist() for column in columns]
        yield from tokenizer.encode_batch_fast(list(zip(*texts, strict=True)) if texts[1:] else texts[0])
