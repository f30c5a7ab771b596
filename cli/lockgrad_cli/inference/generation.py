"""Writing text with a pretrained language model, a token at a time, with a key-value cache."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lockgrad.core.context import default_float, no_grad
from lockgrad.core.tensor import Tensor, arange
from lockgrad.ir.dtypes import Array
from lockgrad.step import Settings, Step
from lockgrad.zoo.decoder import Decoder
from lockgrad_cli.data.chat import ChatTemplate
from lockgrad_cli.data.tokens import TokenEncoding, special_tokens
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.sampling import DEFAULT_TOKENS, Chooser
from lockgrad_cli.inference.trained import TrainedModel

_SLOTS = 256  # A cache holds a multiple of this, so that most calls find their code compiled.
_BLOCK, _LONG_PROMPT = 32, 256  # tokens; a long prompt is read in blocks, which are worth a second shape


class Writer:
    """A model and a cache for `length` tokens. Each new token runs the same compiled step."""

    def __init__(self, model: Decoder, length: int, settings: Settings) -> None:
        self._model, self._caches = model.eval(), model.new_caches(-(-length // _SLOTS) * _SLOTS)
        self._step = Step(self._advance, settings)

    def tokens(self, prompt: Sequence[int], count: int, choose: Chooser, vocabulary: int) -> Iterator[int]:
        """The `count` tokens that follow the prompt, each below `vocabulary`."""
        place = 0
        while place < len(prompt):
            width = _BLOCK if len(prompt) > _LONG_PROMPT and place + _BLOCK <= len(prompt) else 1
            logits = self._read(prompt[place : place + width], place)
            place += width
        for left in reversed(range(count)):
            yield (token := choose(logits[:vocabulary]))
            if left:
                logits, place = self._read([token], place), place + 1

    def _read(self, ids: Sequence[int], place: int) -> Array:
        """Take in tokens from this position on, and give the logits of the next."""
        return self._step(ids=np.array([ids]), first=np.array(place))["logits"]

    def _advance(self, ids: Tensor, first: Tensor) -> dict[str, Tensor]:
        with no_grad(), default_float(self._model.embedding.weight.dtype):
            features = self._model.features(ids, first + arange(ids.shape[1]), self._caches)
            return {"logits": self._model.logits(features[:, -1:]).flatten()}


class Prompt(NamedTuple):
    """The tokens from which the model goes on, and those that end what it writes."""

    ids: list[int]
    ends: set[int]


def plain_prompt(encoding: TokenEncoding, text: str) -> Prompt:
    """The start of a text to continue."""
    ids = encoding.tokenizer.encode([text])[0] or encoding.marks("bos")[:1] or encoding.marks("eos")[:1]
    if not ids:
        raise InputError("this model has no token to start a text with; give --prompt")
    return Prompt(ids, set(encoding.marks("eos")))


def chat_prompt(encoding: TokenEncoding, text: str, system: str | None) -> Prompt:
    """A message to answer, in the model's chat template."""
    if not text:
        raise InputError("this model answers a message; give one with --prompt")
    template, tokenizer = ChatTemplate.of(encoding.files), encoding.tokenizer
    turns = {"system": system, "user": text}
    messages = [{"role": role, "content": content} for role, content in turns.items() if content is not None]
    answered = template.render([*messages, {"role": "assistant", "content": "."}]).rstrip()
    ids, whole = tokenizer.encode([template.render(messages, asks=True), answered], special=False)
    # The model's settings need not name the tokenizer's end token, nor the mark with which a turn ends.
    closing = [token for token in whole[-1:] if tokenizer.is_added(token)]
    own = tokenizer.id_of(special_tokens(encoding.files).get("eos_token", ""))
    return Prompt(ids, {*encoding.marks("eos"), *closing, *([] if own is None else [own])})


def write_text(
    run: TrainedModel, encoding: TokenEncoding, prompt: Prompt, count: int | None, choose: Chooser
) -> Iterator[str]:
    """The text that follows the prompt's tokens, piece by piece, up to an end token or `count` tokens."""
    model = run.predictor.module
    assert isinstance(model, Decoder)
    room = model.context - len(prompt.ids)
    if room < (count or 1):
        advice = f"lower --count to {room:,}" if room > 0 else "shorten the prompt"
        raise InputError(
            f"the model takes {model.context:,} tokens, and the prompt has {len(prompt.ids):,}; {advice}"
        )
    count = count or min(DEFAULT_TOKENS, room)
    # A model may have spare outputs, which stand for no token.
    tokens = Writer(model, len(prompt.ids) + count, run.settings).tokens(
        prompt.ids, count, choose, encoding.tokenizer.size
    )
    return _pieces(encoding, prompt, tokens)


def _pieces(encoding: TokenEncoding, prompt: Prompt, tokens: Iterator[int]) -> Iterator[str]:
    """What each token adds to the text. One that holds only part of a character waits for the rest."""
    tokenizer, ids = encoding.tokenizer, list(prompt.ids)
    shown = len(text := tokenizer.decode(ids))
    for token in tokens:
        if token in prompt.ends:
            break
        ids.append(token)
        # How a token is spelled depends on those before it, as does the space in front of a word.
        text = tokenizer.decode(ids)
        if piece := text[shown:].rstrip("\N{REPLACEMENT CHARACTER}"):
            yield piece
            shown += len(piece)
    yield text[shown:]
