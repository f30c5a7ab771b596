"""The text of a config file, however an editor saved it."""

import re
from pathlib import Path

from lockgrad.core.wording import did_you_mean
from lockgrad_cli.config.nodes import MAX_BYTES, TOO_LARGE
from lockgrad_cli.config.problems import Origin
from lockgrad_cli.data.decoding import detect_encoding

_QUOTED_OR_SPACES = r""""(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?|(?P<spaces>[ \u00a0\u202f\u3000]+)"""


def read_text(path: Path) -> str:
    origin = Origin(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise origin.refusal(f"there is no such file; {_advice_for_missing(path)}") from None
    except IsADirectoryError:
        example = path / "config.yaml"
        raise origin.refusal(f"this is a folder; name a config file, such as {example}") from None
    except OSError as error:
        raise origin.refusal(f"the file cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise origin.refusal(TOO_LARGE)
    encoding = detect_encoding(content)
    if encoding is None or "\0" in (text := content.decode(encoding)):
        raise origin.refusal("this is not a text file; a config is YAML or TOML, best saved as UTF-8")
    # Old Windows tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if fence := re.search("(?m)^```", text):
        line = text.count("\n", 0, fence.start()) + 1
        raise Origin(str(path), line=line).refusal("remove the Markdown fence (```) from around the config")
    return re.sub(_QUOTED_OR_SPACES, _plain_spaces, text)


def _plain_spaces(match: re.Match[str]) -> str:
    """Text pasted from a web page has no-break spaces. Only within a value can they be meant."""
    text, (start, end) = match.string, match.span()
    is_layout = text[start - 1 : start] in "\n:=,-[{" or text[end : end + 1] in "\n=,#]}"
    return " " * (end - start) if match["spaces"] and is_layout else match[0]


def _advice_for_missing(path: Path) -> str:
    neighbours = [file.name for pattern in ("*.y*ml", "*.toml") for file in path.parent.glob(pattern)]
    return did_you_mean(path.name, neighbours) or "`trainer init` writes a config to start from"
