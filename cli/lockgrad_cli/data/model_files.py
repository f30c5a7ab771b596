"""`ModelFiles`: what describes a pretrained model, apart from its weights."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lockgrad_cli.errors import InputError

CONFIG, GENERATION, PREPROCESSOR = "config.json", "generation_config.json", "preprocessor_config.json"
TOKENIZER, TOKENIZER_CONFIG, PIECES = "tokenizer.json", "tokenizer_config.json", "vocab.txt"
SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
CHAT_TEMPLATE = "chat_template.jinja"


@dataclass(frozen=True)
class ModelFiles:
    """A pretrained model's settings, tokenizer and picture preparation.

    It is saved within a run's encoding, so the run needs neither the network nor the model's folder again.
    """

    name: str
    """The model's name on the hub, or its folder."""
    revision: str | None
    """The commit on the hub. A folder has none."""
    texts: dict[str, str] = field(repr=False)
    """Each file's text, by its name."""

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def __contains__(self, file: str) -> bool:
        return file in self.texts

    def text(self, file: str) -> str:
        if file not in self.texts:
            raise InputError(f"the model {self.name} has no {file}")
        return self.texts[file]

    def json(self, file: str) -> dict[str, Any]:
        try:
            tree = json.loads(self.text(file))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} of the model {self.name} is damaged: {error}") from None
        if not isinstance(tree, dict):
            raise InputError(f"{file} of the model {self.name} is damaged: it holds no JSON object")
        return tree

    @property
    def config(self) -> dict[str, Any]:
        return self.json(CONFIG)
