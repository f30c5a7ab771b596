"""The `messages` source: conversations for a chat model, which learns the assistant's answers alone."""

import dataclasses
import datetime
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad.messages import counted, listed
from lockgrad_cli.data.assignment import split_dataset
from lockgrad_cli.data.chat import ChatTemplate, Message
from lockgrad_cli.data.decoding import read_text
from lockgrad_cli.data.encoding import FieldInfo, Fields, FieldSummary, Integers, Mask, NewData, Rows
from lockgrad_cli.data.files import first_bytes
from lockgrad_cli.data.source import Dataset, LoadOptions, OtherPath, Source, SplitFraction, SplitName
from lockgrad_cli.data.tokens import TokenEncoding, checked_length, model_context
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import require_memory

DEFAULT_TOKENS = 512
ROLES = ("system", "user", "assistant", "tool")

_FORM = '{"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}'
_FIRST_LINE = 1 << 24  # bytes


@dataclass(frozen=True, kw_only=True)
class Messages(Source):
    """Conversations for a pretrained chat model. Only the assistant's turns count in the loss."""

    pretrained_batch_size: ClassVar[int] = 4

    path: Path
    """JSON Lines, plain or gzipped. Each line has `messages`: a list of a `role` and a `content` each."""
    batch_size: Count = pretrained_batch_size
    """The conversations in a step."""
    max_tokens: Count | None = None
    """The most tokens that the model reads of a conversation. Default: 512, or its context if less."""
    buckets: Count | None = None
    """The most lengths that training batches are padded to, each of which is compiled. Default: 4."""
    validation: SplitFraction | OtherPath | None = None
    """A share of the conversations, or `{path: ...}`."""
    split: SplitName | None = None
    """How a validation share is drawn: `stratified`, the default, keeps copies together; or `random`."""

    def load(self, options: LoadOptions) -> Dataset:
        if options.pretrained is None:
            raise ArgumentError("type", "`messages` is for a chat model, with `network.type: pretrained`")
        most = self.max_tokens or min(DEFAULT_TOKENS, model_context(options.pretrained))
        earlier = options.earlier(Conversations)
        encoding = options.new_encoding(
            Conversations,
            fields={},
            target="y",
            ignores_labels=True,
            max_tokens=checked_length(most, "max_tokens", options),
            date=earlier.date if earlier else datetime.date.today().isoformat(),
        )
        notes: list[str] = []
        fields = encoding.rows(self.path, None, notes)
        tokens = FieldInfo(fields["x"].shape[1:], "int64", encoding.output_width, mask="x_mask")
        described = {"x": tokens, "x_mask": FieldInfo(tokens.shape, "bool"), "y": tokens}
        whole = Dataset.whole(fields, dataclasses.replace(encoding, fields=described), notes)
        return split_dataset(whole, self.validation, self.split, options)


@dataclass(frozen=True, kw_only=True)
class Conversations(TokenEncoding, name="messages"):
    """Conversations in the model's chat template. Outside the answers, the target is `ignore_index`."""

    max_tokens: int
    date: str | None = None
    """The day on which training began. Some templates spell it out, and the rows must stay the same."""

    def rows(self, path: Path, file_encoding: str | None, notes: list[str]) -> Fields:
        rows, cut, unanswered, too_long = [], 0, 0, 0
        for ids, answers in self._tokenized(path, file_encoding, notes):
            kept = np.flatnonzero(answers[1 : self.max_tokens + 1]) + 1
            if len(kept):  # What follows the last answer teaches nothing.
                rows.append((ids[: kept[-1]], np.where(answers, ids, self.ignore_index)[1 : kept[-1] + 1]))
                cut += bool(answers[kept[-1] + 1 :].any())
            elif answers.any():
                too_long += 1
            else:
                unanswered += 1
        limit = f"{self.max_tokens:,} tokens (`data.max_tokens`)"
        if not rows:
            within = f" within its first {limit}" if too_long else ""
            raise InputError(f"{path}: no conversation has an answer of the `assistant`{within}")
        for count, note in (
            (cut, f"Cut {{}} at {limit}."),
            (too_long, f"Left out {{}} whose first answer starts after {limit}."),
            (unanswered, "Left out {} with no answer of the `assistant`."),
        ):
            notes += [note.format(f"{counted(count, 'conversation')} of {path.name}")] if count else []
        return self._padded(rows, path)

    def read(self, data: NewData) -> Rows:
        notes: list[str] = []
        fields = self.rows(data.path, data.dialect.encoding, notes)
        return Rows({name: fields[name] for name in data.fields}, notes)

    def describe(self) -> list[FieldSummary]:
        longest = counted(self.fields["x"].shape[0], "token")
        return self._described(f"a conversation of up to {longest}", "each next token of the answers")

    def _tokenized(
        self, path: Path, file_encoding: str | None, notes: list[str]
    ) -> Iterator[tuple[Integers, Mask]]:
        """Each conversation's tokens, and which of them belong to an answer."""
        template = ChatTemplate.of(self.files, datetime.date.fromisoformat(self.date) if self.date else None)
        tokenizer = self.tokenizer.backend()
        for number, line in enumerate(read_text(path, file_encoding, notes).split("\n"), 1):
            if not line.strip():
                continue
            try:
                text, spans = template.with_answers(*_conversation(line))
            except InputError as error:
                raise InputError(f"{path}, line {number:,}: {error}") from None
            encoded = tokenizer.encode(text, add_special_tokens=False)
            ends = np.array([end for _, end in encoded.offsets], np.int64)
            answers = np.zeros(len(ends), bool)
            for span in spans:
                answers |= (span.start < ends) & (ends <= span.stop)
            yield np.array(encoded.ids, np.int64), answers

    def _padded(self, rows: list[tuple[Integers, Integers]], path: Path) -> Fields:
        lengths = np.array([len(inputs) for inputs, _ in rows])
        require_memory(17 * len(rows) * int(lengths.max()), f"{path}, as tokens,", "lower `data.max_tokens`")
        mask = np.arange(lengths.max()) < lengths[:, None]
        x, y = np.zeros(mask.shape, np.int64), np.full(mask.shape, self.ignore_index, np.int64)
        x[mask], y[mask] = map(np.concatenate, zip(*rows, strict=True))
        return {"x": x, "x_mask": mask, "y": y}


def _conversation(line: str) -> tuple[list[Message], Any]:
    """A line's messages, and its `tools` if it has any."""
    try:
        record = json.loads(line)
        json.dumps(record, ensure_ascii=False).encode()  # An escape may spell half of a surrogate pair.
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON ({error}); each line must be like {_FORM}") from None
    messages: Any = record.get("messages") if isinstance(record, dict) else None
    if not messages or not isinstance(messages, list) or not all(isinstance(x, dict) for x in messages):
        raise InputError(f"has no list of `messages`; each line must be like {_FORM}")
    for place, message in enumerate(messages, 1):
        if message.get("role") not in ROLES:
            found = json.dumps(message.get("role"))[:40]
            raise InputError(f"message {place} has the `role` {found}; the roles are {listed(ROLES)}")
        if not isinstance(message.get("content"), str):
            raise InputError(f"message {place} has no text as its `content`")
        if message.get("weight") not in (None, 0, 1):
            raise InputError(f"message {place} has a `weight` other than 0 or 1")
    return messages, record.get("tools")


def holds_messages(path: Path) -> bool:
    """Whether a file's first line is a JSON object with `messages`."""
    try:
        record = json.loads(first_bytes(path, _FIRST_LINE).lstrip().partition(b"\n")[0])
    except (ValueError, RecursionError):
        return False
    return isinstance(record, dict) and "messages" in record
