"""Parameter groups: a rate and a weight decay of their own for some of an optimizer's parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import MinLen

from lockgrad.component import NonNegative, check_bounds
from lockgrad.errors import ArgumentError
from lockgrad.messages import listed
from lockgrad.nn.patterns import pick

GroupValues = dict[str, float]
"""What its groups give one parameter: `lr_scale`, `weight_decay`, both or neither."""

_VALUE_KEYS = ("lr_scale", "weight_decay")


@dataclass(frozen=True, kw_only=True)
class ParameterGroup:
    """Parameters with settings of their own. Where two groups give a parameter one key, the later counts."""

    parameters: Annotated[tuple[str, ...], MinLen(1)]
    """Layers or parameters, by name or by pattern, as in `freeze`."""
    lr_scale: NonNegative | None = None
    """Their learning rate, as a multiple of the optimizer's scheduled rate. Default: 1."""
    weight_decay: NonNegative | None = None
    """Their weight decay, unless `no_decay` picks them. Default: the optimizer's."""

    def __post_init__(self) -> None:
        patterns = (self.parameters,) if isinstance(self.parameters, str) else tuple(self.parameters)
        if not all(isinstance(pattern, str) for pattern in patterns):
            advice = "for tensors, give the optimizer a list of dicts with `params` as its first argument"
            raise ArgumentError("parameters", f"takes names and patterns; {advice}")
        object.__setattr__(self, "parameters", patterns)
        check_bounds(self)

    @property
    def values(self) -> GroupValues:
        return {key: value for key in _VALUE_KEYS if (value := getattr(self, key)) is not None}


def as_group(given: ParameterGroup | Mapping[str, Any], place: str) -> ParameterGroup:
    """The group that a dict of its keys describes. `place` begins the key of an error."""
    if isinstance(given, ParameterGroup):
        return given
    _check_keys(given, ("parameters", *_VALUE_KEYS), place)
    try:
        return ParameterGroup(**given)
    except ArgumentError as error:
        raise ArgumentError(f"{place}.{error.key}", error.problem) from None


def values_by_pattern(
    groups: Sequence[ParameterGroup], names: Mapping[str, Collection[str]]
) -> dict[str, GroupValues]:
    """For each key of `names`, what its groups give it. A value that later groups hide is refused."""
    found: dict[str, GroupValues] = {key: {} for key in names}
    for index, group in reversed(list(enumerate(groups))):
        picked = pick(group.parameters, names, f"groups.{index}.parameters")
        for key, value in group.values.items():
            if all(key in found[name] for name in picked):
                problem = "has no effect, since later groups set it for all its parameters; move it last"
                raise ArgumentError(f"groups.{index}.{key}", problem)
            for name in picked:
                found[name].setdefault(key, value)
    return found


def listed_values(group: Mapping[str, Any], rate: float, place: str) -> GroupValues:
    """The values of a group in PyTorch's form, whose `lr` becomes a multiple of the optimizer's `rate`."""
    _check_keys(group, ("params", "lr", *_VALUE_KEYS), place)
    values = {key: group.get(key) for key in _VALUE_KEYS}
    if "lr" in group:
        if "lr_scale" in group or not rate:
            raise ArgumentError(f"{place}.lr", "needs an optimizer's `lr` above 0, and no `lr_scale`")
        values["lr_scale"] = group["lr"] / rate
    return as_group({"parameters": "*", **values}, place).values


def _check_keys(group: Mapping[str, Any], keys: Sequence[str], place: str) -> None:
    """Refuse a dict that has other keys than these, or that lacks the first."""
    if not isinstance(group, Mapping):
        raise ArgumentError(place, f"must be a dict with the keys {listed(keys)}, not {type(group).__name__}")
    for key in group:
        if key not in keys:
            raise ArgumentError(f"{place}.{key}", f"a group has no such key; it has {listed(keys)}")
    if keys[0] not in group:
        raise ArgumentError(f"{place}.{keys[0]}", "is missing")
