"""A config as plain data, as dotted keys to compare, and as YAML that versions 1.1 and 1.2 read alike."""

import dataclasses
import io
import math
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from lockgrad.component import Component
from lockgrad.optim import Adagrad
from lockgrad_cli.config.hints import PARSERS, keys_of
from lockgrad_cli.config.networks import Factory
from lockgrad_cli.config.sections import JobConfig
from lockgrad_cli.runs.dotted import dotted_values

_WORDS_OF_YAML_1_1 = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_FIXED_SECTIONS = ("seed", "dtype", "loss", "network", "data")
_FREE_KEYS = re.compile(
    r"""network\.(?!args\.).*\.(shard|target)  # where a layer lies; a Python model's arguments are no layers
    | data\.(  # where the rows lie and how they are spelt, which their fingerprint checks
        path | images | labels | validation\..* | separator | quotes | decimal | encoding | header_row
        | date_order | in_memory
    )""",
    re.VERBOSE,
)


def to_tree(part: Any) -> Any:
    """A config or any part of one as dicts, lists and scalars, without the keys that are not set."""
    if isinstance(part, Path):
        return part.as_posix()  # Every system reads forward slashes.
    if isinstance(part, Factory):
        return f"{to_tree(part.path)}:{part.name}"
    if isinstance(part, tuple(PARSERS)):
        return str(part)
    if isinstance(part, tuple | list):
        return [to_tree(item) for item in part]
    if isinstance(part, dict):
        return {key: to_tree(value) for key, value in part.items()}
    if not dataclasses.is_dataclass(part):
        return part
    values = {name: getattr(part, key.field.name) for name, key in keys_of(part.__class__).items()}
    tree = {name: to_tree(value) for name, value in values.items() if value is not None}
    return {"type": part.type_name} | tree if isinstance(part, Component) else tree


def fixed_values(config: JobConfig) -> dict[str, Any]:
    """By dotted key, the settings that a resumed run must keep: its tensors and batches depend on them."""
    tree, own_optimizers = to_tree(config), config.network.own_optimizers
    values = {
        key: value
        for section in _FIXED_SECTIONS
        for key, value in dotted_values(section, tree.get(section))
        if not _FREE_KEYS.fullmatch(key) and not key.startswith(tuple(own_optimizers))
    }
    for key, own in own_optimizers.items():
        if own and own.type_name != config.optimizer.type_name:
            values[f"{key}.type"] = own.type_name
    for key, optimizer in config.optimizers.items():
        if isinstance(optimizer, Adagrad) and optimizer.initial_accumulator_value:
            values[f"{key}.initial_accumulator_value"] = optimizer.initial_accumulator_value
    return values | {
        "optimizer.type": config.optimizer.type_name,
        "train.accumulate": config.train.accumulate,
        "train.ema": config.train.ema or None,
        "train.even_batches": config.train.even_batches,
        "train.monitor": config.train.monitor,
    }


def recorded_values(config: JobConfig) -> dict[str, Any]:
    """The `fixed_values` that a checkpoint keeps: all but the paths, which may move."""
    values = fixed_values(config)
    return {key: values[key] for key in values if key not in ("network.init_from", "network.factory")}


def written_values(config: JobConfig) -> dict[str, Any]:
    """Every value that was not derived, by dotted key."""
    return {key: value for key, value in dotted_values("", to_tree(config)) if not config.derives(key)}


def changed_keys(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """The dotted keys whose values differ. Where a `type` differs, its section's other keys are left out."""
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    retyped = tuple(key.removesuffix("type") for key in changed if key.endswith(".type"))
    return [key for key in changed if key.endswith(".type") or not key.startswith(retyped)]


def dump_config(config: JobConfig) -> str:
    """The config with its defaults filled in, its paths absolute, and what was derived as comments."""
    text = to_yaml(_marking_derived(config, to_tree(config), ""))
    return re.sub(r'(?m)^( *)"\\0(\w+)": (.*)$', r"\1# \2: \3  (derived)", text)


def _marking_derived(config: JobConfig, tree: Any, prefix: str) -> Any:
    """Puts a NUL before each derived key, by which its line is found: this YAML writer has no comments."""
    if isinstance(tree, list):
        return [_marking_derived(config, item, f"{prefix}{index}.") for index, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    return {
        "\0" * config.derives(prefix + key) + key: _marking_derived(config, value, f"{prefix}{key}.")
        for key, value in tree.items()
    }


def to_yaml(tree: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(tree, text)
    return text.getvalue()


class _Representer(SafeRepresenter):
    def text(self, text: str) -> Any:
        is_plain = re.fullmatch(r"[A-Za-z/][\w./-]*", text) and text.lower() not in _WORDS_OF_YAML_1_1
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')

    def number(self, number: float) -> Any:
        if not math.isfinite(number):
            return self.represent_float(number)
        # YAML 1.1 takes `1e-08` for text: it needs the point.
        return self.represent_scalar("tag:yaml.org,2002:float", re.sub(r"^(-?\d+)e", r"\1.0e", repr(number)))

    def items(self, items: list[Any]) -> Any:
        on_one_line = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=on_one_line)


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(float, _Representer.number)
_Representer.add_representer(list, _Representer.items)
