"""A chat model's template, which turns a conversation into the text that the model was trained on."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from lockgrad_cli.data.model_files import CHAT_TEMPLATE, ModelFiles
from lockgrad_cli.data.tokens import special_tokens, tokenizer_settings
from lockgrad_cli.errors import InputError

Message = Mapping[str, Any]


class ChatTemplate:
    """A template is a stranger's code, so it runs in Jinja2's sandbox. It gets what transformers gives it."""

    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        import jinja2.sandbox

        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json  # Jinja2's own escapes for HTML.
        shared = {"raise_exception": _refuse, "strftime_now": datetime.date.today().strftime}
        try:
            self._template = environment.from_string(source, {**tokens, **shared})
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template cannot be read: {error}") from None

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        if CHAT_TEMPLATE in files:
            source: Any = files.text(CHAT_TEMPLATE)
        else:
            source = tokenizer_settings(files).get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        if not source:
            raise InputError(
                f"{files.name} has no chat template, so it cannot learn from `messages`; take a chat model, "
                "such as HuggingFaceTB/SmolLM2-135M-Instruct, or train this one on a text file"
            )
        return cls(source, special_tokens(files))

    def render(self, messages: Sequence[Message], *, asks: bool = False) -> str:
        """The conversation's text. With `asks`, it ends where the assistant's next answer starts."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=asks)
        except Exception as error:  # whatever the template's own expressions raise
            raise InputError(f"the model's chat template refuses this conversation: {error}") from None

    def with_answers(self, messages: Sequence[Message]) -> tuple[str, list[range]]:
        """The conversation's text, and where each of the assistant's turns lies in it, after its header."""
        text, answers = self.render(messages), []
        for place, message in enumerate(messages):
            if message["role"] == "assistant":
                before, through = self.render(messages[:place], asks=True), self.render(messages[: place + 1])
                if not (text.startswith(through) and through.startswith(before)):
                    raise InputError(
                        "the model's chat template rewrites earlier turns, so the answers cannot be found"
                    )
                answers.append(range(len(before), len(through.rstrip())))
        return text, answers


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(problem: str) -> NoReturn:
    raise ValueError(problem)
