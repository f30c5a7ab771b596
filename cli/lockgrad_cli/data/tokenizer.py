"""A pretrained model's tokenizer, on the `tokenizers` library."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from lockgrad_cli.data.model_files import ADDED_TOKENS, PIECES, TOKENIZER, TOKENIZER_CONFIG, ModelFiles
from lockgrad_cli.errors import InputError, missing_package

if TYPE_CHECKING:
    import tokenizers

_BERT_KINDS, _BYTE_KINDS = ("bert", "distilbert"), ("roberta", "gpt2")
# Settings in tokenizer_config.json, and what BERT's normalizer calls them.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


@dataclass(frozen=True)
class Tokenizer:
    """Turns text into a model's token ids, and back. It holds its whole definition, and needs no file."""

    definition: str = field(repr=False)
    """The text of the model's `tokenizer.json`."""

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        """A model's own tokenizer."""
        if missing := missing_package("pretrained", "tokenizers"):
            raise InputError(f"tokens need {missing}")
        if TOKENIZER not in files and not _has_plain_word_pieces(files):
            raise InputError(
                f"the model {files.name} has no {TOKENIZER}; transformers writes one with "
                "`AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)`"
            )
        try:
            definition = (
                _configured_definition(files) if TOKENIZER in files else _word_piece_definition(files)
            )
            _parsed(definition, None)
        except Exception as error:  # The library raises no narrower class.
            raise InputError(f"the tokenizer of the model {files.name} is damaged: {error}") from error
        return cls(definition)

    def backend(self, most: int | None = None) -> "tokenizers.Tokenizer":
        """The library's tokenizer, which pads nothing and cuts at `most` tokens. It is shared."""
        return _parsed(self.definition, most)

    @property
    def size(self) -> int:
        """How many tokens there are, with the special ones."""
        return int(self.backend().get_vocab_size())

    def encode(self, texts: Sequence[str], *, special: bool = True) -> list[list[int]]:
        """The ids of each text. With `special`, they have the marks that the model expects around a text."""
        return [each.ids for each in self.backend().encode_batch_fast(texts, add_special_tokens=special)]

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """The text of these ids. Special tokens are spelled out only with `special`."""
        return str(self.backend().decode(ids, skip_special_tokens=not special))

    def is_added(self, token: int) -> bool:
        """Whether a token is a mark such as `<|im_end|>`, and no piece of ordinary text."""
        return token in self.backend().get_added_tokens_decoder()

    def id_of(self, token: str) -> int | None:
        found: int | None = self.backend().token_to_id(token)
        return found


def _settings(files: ModelFiles) -> dict[str, Any]:
    return files.json(TOKENIZER_CONFIG) if TOKENIZER_CONFIG in files else {}


def _kind(files: ModelFiles) -> str:
    """Whose tokenizer class the model has in transformers, such as `bert` for `BertTokenizerFast`."""
    settings = files.config | _settings(files)
    name = str(settings.get("tokenizer_class") or settings.get("model_type")).lower()
    return name.removesuffix("fast").removesuffix("tokenizer")


def _configured_definition(files: ModelFiles) -> str:
    """tokenizer.json, with the settings of tokenizer_config.json that override it in transformers."""
    settings, kind = _settings(files), _kind(files)
    tree, changes = files.json(TOKENIZER), dict[str, Any]()
    if kind in _BERT_KINDS:
        changes = _overridden(tree, "normalizer", _NORMALIZER_KEYS, settings)
    elif kind in _BYTE_KINDS:
        changes = _overridden(tree, "pre_tokenizer", {"add_prefix_space": "add_prefix_space"}, settings)
    elif kind in ("xlmroberta", "xlm-roberta") and "add_prefix_space" in settings:
        steps = [{"type": "WhitespaceSplit"}, _space_marker(settings, "always", split=True)]
        changes = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    elif kind == "llama" and tree["model"].get("byte_fallback"):  # SentencePiece's, as Llama 2 has
        marker = _space_marker(settings, "always" if settings.get("legacy") else "first", split=False)
        changes = {"normalizer": None, "pre_tokenizer": marker}
    return files.text(TOKENIZER) if tree | changes == tree else json.dumps(tree | changes)


def _overridden(
    tree: dict[str, Any], part: str, keys: dict[str, str], settings: dict[str, Any]
) -> dict[str, Any]:
    """A part of tokenizer.json under the settings. `keys` has the part's own name for each of them."""
    own = tree.get(part) or {}
    given = {name: settings[key] for key, name in keys.items() if key in settings and name in own}
    return {part: own | given} if given else {}


def _space_marker(settings: dict[str, Any], scheme: str, *, split: bool) -> dict[str, Any]:
    """The step that spells a space as `▁`, and puts one in front as `scheme` says, unless that is off."""
    scheme = "never" if settings.get("add_prefix_space") is False else scheme
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def _has_plain_word_pieces(files: ModelFiles) -> bool:
    """Whether the model has BERT's first kind of tokenizer, which a list of pieces all but defines."""
    settings = files.config | _settings(files)
    is_changed = settings.get("never_split") or not settings.get("do_basic_tokenize", True)
    is_extended = ADDED_TOKENS in files and files.json(ADDED_TOKENS)
    return PIECES in files and _kind(files) in _BERT_KINDS and not (is_changed or is_extended)


def _word_piece_definition(files: ModelFiles) -> str:
    from tokenizers import BertWordPieceTokenizer

    settings, lines = _settings(files), files.text(PIECES).removesuffix("\n").split("\n")
    tokenizer = BertWordPieceTokenizer(
        {line.removesuffix("\r"): number for number, line in enumerate(lines)},
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    return str(tokenizer.to_str())


@functools.lru_cache(maxsize=2)
def _parsed(definition: str, most: int | None) -> "tokenizers.Tokenizer":
    import tokenizers

    parsed = tokenizers.Tokenizer.from_str(definition)
    # A file may pad and cut as its last user did.
    parsed.no_padding()
    parsed.no_truncation()
    if most is not None:
        parsed.enable_truncation(most)
    return parsed
