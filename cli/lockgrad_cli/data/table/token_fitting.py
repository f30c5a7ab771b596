"""Which texts of a training table a pretrained model reads, and how many of their tokens."""

from lockgrad.errors import ArgumentError
from lockgrad.messages import counted, listed, quoted
from lockgrad.zoo.bert import Encoder
from lockgrad.zoo.family import Settings, family_of
from lockgrad_cli.data.encoding import FieldInfo, Integers
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.source import LoadOptions
from lockgrad_cli.data.table.columns import Tokens
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.fitting import TableFitter
from lockgrad_cli.data.table.formats import TableReader
from lockgrad_cli.data.table.keys import TableKeys
from lockgrad_cli.data.table.parsing import ParsedTable, Parser
from lockgrad_cli.data.table.tokens import IDS, MASK, TYPES
from lockgrad_cli.data.tokenizer import Tokenizer


def encoder_of(files: ModelFiles) -> Encoder:
    """The model without its weights. One that does not classify texts is refused."""
    settings = Settings(files.config)
    if not isinstance(model := family_of(settings)(settings, 1), Encoder):
        kinds = "BERT, DistilBERT, RoBERTa or XLM-RoBERTa"
        raise ArgumentError("type", f"a table's texts need a model like {kinds}, and {files.name} is none")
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
            f'as with `--set "data.text=[{(found or names or ["review"])[0]}]"`'
        )
    return found
