"""A table's texts as a pretrained model's tokens: one column, or a pair that the model reads together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lockgrad.errors import ArgumentError
from lockgrad.messages import counted, listed, quoted
from lockgrad.zoo.bert import Encoder
from lockgrad.zoo.family import Settings, family_of
from lockgrad_cli.data.encoding import Array, FieldInfo, Fields, Integers
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.source import LoadOptions
from lockgrad_cli.data.table.columns import Tokens
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.fitting import TableFitter
from lockgrad_cli.data.table.formats import TableReader
from lockgrad_cli.data.table.keys import TableKeys
from lockgrad_cli.data.table.parsing import ParsedTable, Parser
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.memory import require_memory

if TYPE_CHECKING:
    import tokenizers

IDS, MASK, TYPES = "input_ids", "attention_mask", "token_type_ids"
_ROWS_AT_ONCE = 512  # The library takes a hundred bytes or so for each token.


def encoder_of(files: ModelFiles) -> Encoder:
    """The model without its weights. One that does not classify texts is refused."""
    settings = Settings(files.config)
    if not issubclass(family := family_of(settings), Encoder):
        kinds = "BERT, DistilBERT, RoBERTa or XLM-RoBERTa"
        raise ArgumentError("type", f"a table's texts need a model like {kinds}, and {files.name} is none")
    model = family(settings, 1)
    assert isinstance(model, Encoder)
    return model


class TokenFitter(TableFitter):
    """Picks the texts that a pretrained model reads. It can read no other column."""

    def __init__(self, source: TableKeys, options: LoadOptions, table: TableReader) -> None:
        assert options.pretrained is not None
        self.model, self.tokenizer = encoder_of(options.pretrained), Tokenizer.of(options.pretrained)
        others = {"features": source.features, "ids": source.ids}
        others["categorical"] = [name for name in source.categorical if name not in source.targets]
        for key, names in others.items():
            if unread := [name for name in names or [] if name not in (source.text or [])]:
                problem = f"lists {listed(unread)}, and a pretrained model reads only `data.text`"
                raise ArgumentError(key, f"{problem}; remove this key")
        if source.text is not None and len(source.text) not in (1, 2):
            problem = f"lists {counted(len(source.text), 'column')}"
            raise ArgumentError("text", f"{problem}, and a pretrained model reads one text or a pair")
        if self.tokenizer.size > (rows := self.model.design.vocabulary):
            problem = f"has {self.tokenizer.size:,} tokens, and the model has vectors for {rows:,}"
            raise table.refusal(f"the tokenizer of {options.pretrained.name} {problem}")
        super().__init__(source, options, table)

    def _usable(self, earlier: TableEncoding) -> TableEncoding | None:
        """Any earlier encoding of tokens: only its targets were fitted, and the texts may be other ones."""
        if earlier.tokens and not self.texts:
            self.texts = list(earlier.tokens.names)
        return earlier if earlier.tokens else None

    def _input_parsers(self, parsed: ParsedTable) -> dict[str, Parser | None]:
        if not self.texts:
            self.texts = _prose_columns(parsed, self.features)
        if unread := [name for name in self.features if name not in self.texts]:
            self.table.note(f"Left out {listed(unread)}: a pretrained model reads only `data.text`.")
        for name in self.texts:
            if not parsed.profiles[name].filled:
                raise self.table.refusal(f"the text {quoted(name)} is blank in every row")
        self.features = []
        return {}

    def fit(self, parsed: ParsedTable, rows: Integers) -> TableEncoding:
        limit = self.model.embeddings.most_tokens
        most = self.source.max_tokens or limit
        fewest = self.tokenizer.backend().num_special_tokens_to_add(len(self.texts) == 2) + len(self.texts)
        if not fewest <= most <= limit:
            raise ArgumentError(
                "max_tokens", f"must be from {fewest} to {limit:,} for this model, not {most:,}"
            )
        has_types = len(self.texts) == 2 and self.model.design.token_types > 1
        fields = {IDS: FieldInfo((most,), "int32", mask=MASK), MASK: FieldInfo((most,), "bool")}
        fields |= {TYPES: FieldInfo((most,), "uint8", mask=MASK)} if has_types else {}
        tokens = Tokens(names=self.texts, most=most, fields=list(fields))
        return self._encoding(parsed, rows, fields, features=[], ids=[], tokens=tokens)


def _prose_columns(parsed: ParsedTable, names: list[str]) -> list[str]:
    """The one or two of these columns that hold free text."""
    found = [name for name in names if parsed.profiles[name].holds_prose]
    if len(found) not in (1, 2):
        has = f"has free text in {listed(found)}" if found else "has no column that looks like free text"
        raise parsed.table.refusal(
            f"{has}, and a pretrained model reads one text or a pair; name them in `data.text`, "
            f"as with `--set 'data.text=[{(found or names or ['review'])[0]}]'`"
        )
    return found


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
    columns = [pa.chunked_array(list(parsed.text(name)), pa.string()) for name in tokens.names]
    tokenizer = Tokenizer.of(files).backend(tokens.most)
    for first in range(0, parsed.count, _ROWS_AT_ONCE):
        texts = [column[first : first + _ROWS_AT_ONCE].to_pylist() for column in columns]
        yield from tokenizer.encode_batch_fast(list(zip(*texts, strict=True)) if texts[1:] else texts[0])
