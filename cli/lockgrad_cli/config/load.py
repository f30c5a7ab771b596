"""From a file and its `--set` options to a checked `JobConfig`."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lockgrad.messages import did_you_mean
from lockgrad.optim.schedulers import Scheduler
from lockgrad.optim.schedulers.schedule import proposed_arguments
from lockgrad_cli.config.derived import scheduled_rate, with_causal_default, with_pretrained_defaults
from lockgrad_cli.config.document import MAX_BYTES, ConfigError, Entry, Origin, Problem, check_limits
from lockgrad_cli.config.dump import to_tree
from lockgrad_cli.config.effects import refuse_idle
from lockgrad_cli.config.hints import type_named
from lockgrad_cli.config.merging import merged
from lockgrad_cli.config.migration import format_1_folder, migrated
from lockgrad_cli.config.overrides import apply_override
from lockgrad_cli.config.sections import JobConfig, conflicts
from lockgrad_cli.config.validate import INVALID, ConfigChecker
from lockgrad_cli.config.yaml_reader import read_yaml
from lockgrad_cli.data.decoding import detect_encoding
from lockgrad_cli.system import with_home

MAX_BASES = 20

_QUOTED_OR_SPACES = r""""(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?|(?P<spaces>[ \u00a0\u202f\u3000]+)"""


def load_config(path: Path, overrides: Sequence[str] = (), *, allow_idle: bool = False) -> JobConfig:
    """Read a YAML or TOML file and those that it extends, and apply each `KEY=VALUE` in `overrides`.

    Raises `ConfigError` with every problem found, which includes a setting without effect unless
    `allow_idle`. The files that the config names need not exist. A format 1 run's config is migrated.
    """
    problems: list[Problem] = []
    root = _with_bases(_read_file(path, read_text(path), problems), path.parent, [path], problems)

    def load(changes: Sequence[str]) -> JobConfig:
        return _check(root, path.stem, changes, list(problems))

    folder = format_1_folder(path)
    config = migrated(folder, load, overrides) if folder else load(overrides)
    if not allow_idle:
        refuse_idle([config], overrides)
    return config


def parse_config(tree: Mapping[str, Any], folder: Path, overrides: Iterable[str] = ()) -> JobConfig:
    """As `load_config`, for plain dicts and lists whose relative paths start at `folder`."""
    problems: list[Problem] = []
    root = _with_bases(Entry.of(dict(tree), Origin(folder=folder)), folder, [], problems)
    return _check(root, JobConfig.name, overrides, problems)


def _read_file(path: Path, text: str, problems: list[Problem]) -> Entry:
    origin = Origin(str(path), path.absolute().parent, line=1)
    if path.suffix.lower() == ".toml":
        from lockgrad_cli.config.toml_reader import read_toml

        return read_toml(text, origin)
    return read_yaml(text, origin, problems)


def _with_bases(root: Entry, folder: Path, chain: list[Path], problems: list[Problem]) -> Entry:
    """The config laid over the file that it `extends`, if any. `chain` holds the files that led here."""
    table = dict(root.children())
    if (link := table.pop("extends", None)) is None:
        return root
    own = Entry(table, root.origin)
    if link.value is None:
        return own

    def refusal(text: str) -> ConfigError:
        return ConfigError([link.problem(("extends",), text)])

    if not isinstance(link.value, str) or not link.value.strip() or "\0" in link.value:
        raise refusal("must be the path of one config file")
    path = folder / with_home(link.value)
    try:
        text = read_text(path)
    except ConfigError as error:
        raise refusal(str(error)) from None
    if any(path.samefile(earlier) for earlier in chain):
        raise refusal(f"the files extend each other in a cycle: {' → '.join(map(str, [*chain, path]))}")
    if len(chain) > MAX_BASES:
        raise refusal(f"a config may extend a chain of at most {MAX_BASES} files")
    base = _with_bases(_read_file(path, text, problems), path.parent, [*chain, path], problems)
    if not isinstance(base.value, dict):
        raise refusal(f"{path} is not a table of keys")
    check_limits(own)  # Merging spells out its aliases.
    return merged(base, own)


def _check(root: Entry, name: str, overrides: Iterable[str], problems: list[Problem]) -> JobConfig:
    if not root.value or not isinstance(root.value, dict):
        found = "is not a table of keys" if root.value else "is empty"
        raise root.origin.refusal(f"the config {found}; it needs `data` and `network` at least")
    for override in overrides:
        try:
            root = apply_override(root, override, problems)
        except ConfigError as error:
            problems.extend(error.problems)
    check_limits(root)
    is_proposed = root.get("scheduler_defaults").value == "proposed"
    config = with_causal_default((_with_proposal if is_proposed else _validated)(root, name, problems))
    # The run folder's copy has the defaults too, and must not be refused when the run is resumed.
    check_limits(Entry.of(to_tree(config), root.origin))
    return config


def _validated(root: Entry, name: str, problems: list[Problem]) -> JobConfig:
    checker = ConfigChecker(problems)
    values = checker.fields(root, JobConfig, (), "a config")
    valid = {key: value for key, value in values.items() if value is not INVALID}
    for conflict in conflicts(valid, network_type=checker.types.get(("network",))):
        problems.append(root.problem_at(conflict.key, conflict.problem))
    if problems:
        raise ConfigError(sorted(problems, key=_reading_order))
    if root.get("name").value is None:
        values["name"] = name
    return with_pretrained_defaults(JobConfig(**values, _document=root, _derived=frozenset(checker.derived)))


def _with_proposal(root: Entry, name: str, problems: list[Problem]) -> JobConfig:
    """Check the config with its scheduler's missing arguments proposed, for now as for a run of one step."""
    scheduler = root.get("scheduler")
    table = scheduler.children() or {"type": scheduler}
    kind = type_named(Scheduler, table.get("type", Entry(None)).value)
    if kind is None:
        return _validated(root, name, problems)

    def with_scheduler(entry: Entry) -> JobConfig:
        return _validated(Entry(root.children() | {"scheduler": entry}, root.origin), name, problems)

    proposed = {
        key: Entry.of(to_tree(value), scheduler.origin)
        for key, value in proposed_arguments(
            kind.type_name, scheduled_rate(with_scheduler(Entry(None))), 1
        ).items()
        if table.get(key, Entry(None)).value is None
    }
    config = with_scheduler(Entry(table | proposed, scheduler.origin))
    return dataclasses.replace(config, _derived=config._derived | {f"scheduler.{key}" for key in proposed})


def _reading_order(problem: Problem) -> tuple[bool, str, int]:
    origin = problem.origin
    return origin.line is None, origin.name if origin.line else "", origin.line or 0


def read_text(path: Path) -> str:
    """The text of a config file, in whatever encoding and with whatever line ends an editor saved it."""
    origin = Origin(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise origin.refusal(f"there is no such file; {_advice_for_missing(path)}") from None
    except OSError as error:
        if path.is_dir():
            example = path / "config.yaml"
            raise origin.refusal(f"this is a folder; name a config file, such as {example}") from None
        raise origin.refusal(f"the file cannot be read: {error.strerror}") from None
    origin.check_size(characters=len(content))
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
