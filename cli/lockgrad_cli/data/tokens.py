"""Data for a pretrained language model: `x` holds its tokens, and the target `y` those that follow them."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.errors import ArgumentError
from lockgrad.messages import counted
from lockgrad_cli.data.decoding import read_text
from lockgrad_cli.data.encoding import Encoding, Fields, FieldSummary, Integers, NewData, Rows, Task
from lockgrad_cli.data.model_files import CONFIG, GENERATION, SPECIAL_TOKENS, TOKENIZER_CONFIG, ModelFiles
from lockgrad_cli.data.source import LoadOptions
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.errors import InputError

# The tokenizer needs hundreds of bytes for each character, so it gets a long text in pieces. They end
# before white space, where a token ends too.
_PIECE = re.compile(r"(?s).{1,100000}(?:\Z|(?<=\w)(?=\s))|.{1,100000}")


@dataclass(frozen=True, kw_only=True)
class TokenEncoding(Encoding, abstract=True):
    """Rows of a language model's tokens. The model's files have the vocabulary, so there are no `classes`."""

    @property
    def files(self) -> ModelFiles:
        assert self.pretrained is not None
        return self.pretrained

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.of(self.files)

    @property
    def output_width(self) -> int:
        return int(self.files.config["vocab_size"])

    def marks(self, role: str) -> list[int]:
        """The tokens that start a text (`bos`) or end it (`eos`)."""
        names = (name for name in (GENERATION, CONFIG) if name in self.files)
        given = (self.files.json(name).get(f"{role}_token_id") for name in names)
        return [int(token) for token in np.ravel(next((ids for ids in given if ids is not None), []))]

    def _described(self, inputs: str, target: str) -> list[FieldSummary]:
        among = f"among the model's {self.output_width:,}"
        return [FieldSummary("x", "input", inputs), FieldSummary("y", "target", f"{target}, {among}")]


@dataclass(frozen=True, kw_only=True)
class TokenWindows(TokenEncoding, name="token_windows"):
    """A text in windows that do not overlap."""

    file_encoding: str | None = None

    def windows(self, text: str, path: Path, notes: list[str]) -> Fields:
        ids, context = text_ids(self.tokenizer, text), self.fields["x"].shape[0]
        if len(ids) <= context:
            raise InputError(
                f"{path}: has {counted(len(ids), 'token')}, and one window of `context: {context}` "
                f"needs {context + 1}"
            )
        used = (len(ids) - 1) // context * context
        if rest := len(ids) - 1 - used:
            notes.append(f"Left out the last {counted(rest, 'token')} of {path.name}, short of a window.")
        return {"x": ids[:used].reshape(-1, context), "y": ids[1 : used + 1].reshape(-1, context)}

    def read(self, data: NewData) -> Rows:
        notes: list[str] = []
        text = read_text(data.path, data.dialect.encoding, notes, trained=self.file_encoding)
        fields = self.windows(text, data.path, notes)
        return Rows({name: fields[name] for name in data.fields}, notes)

    def describe(self) -> list[FieldSummary]:
        return self._described(counted(self.fields["x"].shape[0], "token"), "each next token")


@functools.lru_cache(maxsize=1)  # `init` counts a text's tokens, and then loads it.
def text_ids(tokenizer: Tokenizer, text: str) -> Integers:
    """The tokens of a whole text. Only its start has the marks that the model expects there."""
    pieces = enumerate(_PIECE.findall(text) or [""])
    encoded = (tokenizer.encode([piece], special=not number)[0] for number, piece in pieces)
    return np.concatenate([np.array(ids, np.int64) for ids in encoded])


def tokenizer_settings(files: ModelFiles) -> dict[str, Any]:
    names = (name for name in (SPECIAL_TOKENS, TOKENIZER_CONFIG) if name in files)
    return {key: value for name in names for key, value in files.json(name).items()}


def special_tokens(files: ModelFiles) -> dict[str, str]:
    """The text of each token that has a role, by its key, such as `eos_token`."""
    given = {key: value for key, value in tokenizer_settings(files).items() if key.endswith("_token")}
    texts = {key: value.get("content") if isinstance(value, dict) else value for key, value in given.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}


def model_context(files: ModelFiles) -> int:
    """The most tokens that a language model takes. Any other model is refused."""
    from lockgrad.zoo.decoder import Decoder
    from lockgrad.zoo.family import Settings, family_of

    settings = Settings(files.config)
    try:
        family = family_of(settings)
        if issubclass(family, Decoder):
            return int(settings[family.context_key])
    except ArgumentError as error:
        raise InputError(f"{files.name}: {error.problem}") from None
    raise InputError(f"{files.name} is a model for {family.job}, and this data needs one that writes text")


def checked_length(length: int, key: str, options: LoadOptions) -> int:
    """The tokens in a row, as the config has them at `key`, once the job is known to suit them."""
    assert options.pretrained is not None
    if length > (most := model_context(options.pretrained)):
        raise ArgumentError(
            key, f"is {length:,}, and {options.pretrained.name} takes at most {most:,} tokens"
        )
    if options.task is not Task.CLASSES:
        raise InputError("a language model trains with `loss: cross_entropy`")
    return length
