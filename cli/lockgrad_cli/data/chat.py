"""A chat model's template, which turns a conversation into the text that the model was trained on."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from lockgrad_cli.data.model_files import CHAT_TEMPLATE, ModelFiles
from lockgrad_cli.data.tokens import special_tokens, tokenizer_settings
from lockgrad_cli.errors import InputError
from lockgrad_cli.system import date_format

Message = Mapping[str, Any]

# With these tags a template marks its answers for transformers. They add no text.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


class ChatTemplate:
    """A template is a stranger's code, so it runs in Jinja2's sandbox. It gets what transformers gives it."""

    def __init__(self, source: str, tokens: Mapping[str, str], date: datetime.date | None = None) -> None:
        """`date` is what the template takes for today."""
        import jinja2.sandbox

        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json  # Jinja2's own escapes for HTML.
        today = date or datetime.date.today()
        shared = {"raise_exception": _refuse, "strftime_now": lambda form: today.strftime(date_format(form))}
        source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
        try:
            self._template = environment.from_string(source, {**tokens, **shared})
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template cannot be read: {error}") from None

    @classmethod
    def of(cls, files: ModelFiles, date: datetime.date | None = None) -> Self:
        if not (source := template_source(files)):
            raise InputError(
                f"{files.name} has no chat template, so it cannot learn from `messages`; take a chat model, "
                "such as HuggingFaceTB/SmolLM2-135M-Instruct, or train this one on a text file"
            )
        return cls(source, special_tokens(files), date)

    def render(self, messages: Sequence[Message], tools: Any = None, *, asks: bool = False) -> str:
        """The conversation's text. With `asks`, it ends where the assistant's next answer starts."""
        try:
            return self._template.render(
                messages=messages, tools=tools, documents=None, add_generation_prompt=asks
            )
        except Exception as error:  # whatever the template's own expressions raise
            raise InputError(f"the model's chat template refuses this conversation: {error}") from None

    def with_answers(self, messages: Sequence[Message], tools: Any = None) -> tuple[str, list[range]]:
        """The conversation's text, and where each answer to learn lies in it, after its header.

        A greeting that opens the conversation is no answer, and nor is a turn with a `weight` of 0.
        """
        text, answers = self.render(messages, tools), []
        for place, message in enumerate(messages):
            if place and message["role"] == "assistant" and message.get("weight") != 0:
                before = self.render(messages[:place], tools, asks=True)
                through = self.render(messages[: place + 1], tools)
                if not (text.startswith(through) and through.startswith(before)):
                    raise InputError(
                        "the model's chat template rewrites earlier turns, so the answers cannot be found"
                    )
                answers.append(range(len(before), len(through.rstrip())))
        return text, answers


def template_source(files: ModelFiles) -> str | None:
    """The text of the model's chat template, if it has one."""
    if CHAT_TEMPLATE in files:
        return files.text(CHAT_TEMPLATE)
    source: Any = tokenizer_settings(files).get("chat_template")
    if isinstance(source, list):
        source = next((each["template"] for each in source if each["name"] == "default"), None)
    return str(source) if source else None


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(problem: str) -> NoReturn:
    raise ValueError(problem)
