"""The `text` source: windows of characters, or of a pretrained model's tokens, and those that follow."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad.messages import counted, listed
from lockgrad_cli.data.assignment import SplitBasis, assign_rows
from lockgrad_cli.data.decoding import check_encoding_name, read_text
from lockgrad_cli.data.encoding import NEW_CLASS, Encoding, FieldInfo, Fields, Integers, NewData, Rows
from lockgrad_cli.data.source import Dataset, LoadOptions, OtherPath, Source, Split, SplitFraction
from lockgrad_cli.data.tokens import TokenWindows, checked_length
from lockgrad_cli.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Text(Source):
    """A text in windows that do not overlap: `x` holds characters, and the target `y` those that follow."""

    pretrained_batch_size: ClassVar[int] = 4

    path: Path
    """The text, plain or gzipped. Its characters and the validation text's, sorted, are the vocabulary."""
    context: Count = 64
    """The characters in a window; for a pretrained model, its tokens."""
    encoding: str | None = None
    """The text encoding, such as `cp1251`. UTF-8, UTF-16 and Windows-1252 are found out."""
    validation: SplitFraction | OtherPath | None = None
    """A share of the text, which is its tail, or `{path: ...}`."""
    drop_unknown: bool = False
    """With `init_from`, leave out the characters that the earlier run's vocabulary lacks."""

    def check(self) -> None:
        check_encoding_name(self.encoding)

    def load(self, options: LoadOptions) -> Dataset:
        notes: list[str] = []
        text = read_text(self.path, self.encoding, notes)
        other = self.validation.path if isinstance(self.validation, OtherPath) else None
        other_text = read_text(other, None, notes, trained=self.encoding) if other else ""
        as_windows = self._as_tokens if options.pretrained else self._as_characters
        whole = as_windows(text, other, other_text, options, notes)
        places = SplitBasis(len(whole.training), times=whole.training.rows.astype(np.float64))
        return assign_rows(places, self.validation, options, notes).applied_to(whole)

    def _as_tokens(
        self, text: str, other: Path | None, other_text: str, options: LoadOptions, notes: list[str]
    ) -> Dataset:
        if self.drop_unknown:
            raise ArgumentError("drop_unknown", "is for a model of characters; a tokenizer reads any text")
        window = FieldInfo((checked_length(self.context, "context", options),), "int64")
        encoding = options.new_encoding(
            TokenWindows, fields={"x": window, "y": window}, target="y", file_encoding=self.encoding
        )
        training = Split.whole(encoding.windows(text, self.path, notes))
        validation = Split.whole(encoding.windows(other_text, other, notes)) if other else None
        return Dataset(training=training, validation=validation, encoding=encoding, notes=notes)

    def _as_characters(
        self, text: str, other: Path | None, other_text: str, options: LoadOptions, notes: list[str]
    ) -> Dataset:
        earlier = options.earlier(TextEncoding)
        characters = earlier.characters if earlier else sorted({*text, *other_text})
        if unknown := {*text, *other_text} - {*characters}:
            lost = _never_seen([each for each in text + other_text if each in unknown], "the text")
            if not self.drop_unknown:
                raise InputError(
                    f"{self.path}: the model has no input for {lost}. Replace them in the text, "
                    "or set `data.drop_unknown: true` to train without them"
                )
            notes.append(f"Left out {lost}.")
            text, other_text = (
                each.translate(dict.fromkeys(map(ord, unknown))) for each in (text, other_text)
            )
        window = FieldInfo((self.context,), "int64", len(characters))
        fields = {"x": window, "y": window}
        encoding = options.new_encoding(
            TextEncoding, fields=fields, target="y", classes=characters, file_encoding=self.encoding
        )
        whole = Dataset.whole(encoding.windows(text, self.path), encoding, notes)
        if other:
            whole = dataclasses.replace(whole, validation=Split.whole(encoding.windows(other_text, other)))
        return whole


@dataclass(frozen=True, kw_only=True)
class TextEncoding(Encoding, name="text"):
    """The vocabulary of a character model."""

    file_encoding: str | None = None

    @property
    def characters(self) -> list[str]:
        return self.classes or []

    @property
    def context(self) -> int:
        return self.fields["x"].shape[0]

    def to_ids(self, text: str, origin: str, notes: list[str]) -> Integers:
        """The numbers of a prompt's characters. The model does not see those outside its vocabulary."""
        ids = self._numbers(text)
        if unknown := [text[place] for place in np.flatnonzero(ids == NEW_CLASS)]:
            notes.append(f"Left out {_never_seen(unknown, origin)}.")
        return ids[ids != NEW_CLASS] if unknown else ids

    def windows(self, text: str, path: Path) -> Fields:
        return self._cut(self._numbers(text), path)

    def read(self, data: NewData) -> Rows:
        notes: list[str] = []
        text = read_text(data.path, data.dialect.encoding, notes, trained=self.file_encoding)
        ids = self._numbers(text)
        fields = self._cut(ids, data.path)
        if rest := len(ids) - 1 - fields["y"].size:
            notes.append(
                f"Left out the last {counted(rest, 'character')} of {data.path.name}, short of a window."
            )
        # A character that the model cannot write must count against it. As an input, it becomes a space.
        fields["x"] = np.where(fields["x"] == NEW_CLASS, max(self._numbers(" ")[0], 0), fields["x"])
        if unknown := [text[place + 1] for place in np.flatnonzero(fields["y"] == NEW_CLASS)]:
            done = "Counted as wrong" if self.target in data.fields else "Read as a space"
            notes.append(f"{done} {_never_seen(unknown, data.path.name)}.")
        return Rows({name: fields[name] for name in data.fields}, notes, new_classes=unknown)

    def _numbers(self, text: str) -> Integers:
        encoded = (each.encode("utf-32-le", "surrogatepass") for each in (text, "".join(self.characters)))
        points, known = (np.frombuffer(content, "<u4") for content in encoded)
        numbers = np.full(max(points.max(initial=0), known.max(initial=0)) + 1, NEW_CLASS, np.int64)
        numbers[known] = np.arange(len(known))
        return numbers.take(points)

    def _cut(self, ids: Integers, path: Path) -> Fields:
        if len(ids) <= self.context:
            raise InputError(
                f"{path}: has {counted(len(ids), 'character')}, and one window of "
                f"`context: {self.context}` needs {self.context + 1}"
            )
        used = (len(ids) - 1) // self.context * self.context
        return {"x": ids[:used].reshape(-1, self.context), "y": ids[1 : used + 1].reshape(-1, self.context)}


def _never_seen(characters: list[str], origin: str) -> str:
    which = listed(sorted(set(characters)))
    return f"{counted(len(characters), 'character')} of {origin} that training never saw: {which}"
