"""Layers that hold other layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lockgrad.component import Count
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import switch
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.expression import Expression
from lockgrad.specs.network import Forward, KeyPath, Layer, Site, Values, as_floats


@dataclass(frozen=True, kw_only=True)
class Residual(Layer):
    """The input plus what `layers` make of it."""

    layers: tuple[Layer, ...]
    """Layers whose output has the input's shape."""

    def connect(self, site: Site) -> Forward:
        body, output = site.nest(self.layers, "layers")
        if output.shape != site.input.shape:
            raise ArgumentError(
                "layers",
                f"these give shape {list(output.shape)}, "
                f"which cannot be added to the input's {list(site.input.shape)}",
            )
        return lambda x, values: as_floats(x) + as_floats(body(x, values))

    def size(self) -> int:
        return 1 + _size(self.layers)


@dataclass(frozen=True, kw_only=True)
class Repeat(Layer):
    """Copies of `layers` in a row, each with its own parameters; a name gets the copy's number (`up_2`)."""

    times: Count
    """The number of copies."""
    layers: tuple[Layer, ...]
    """The layers of one copy."""

    def check(self) -> None:
        super().check()
        if not self.layers:
            raise ArgumentError("layers", "needs at least one layer")

    def connect(self, site: Site) -> Forward:
        return site.nest(self.layers, "layers", times=self.times)[0]

    def size(self) -> int:
        return 1 + self.times * _size(self.layers)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One branch of a `switch`."""

    when: Expression
    """A condition on fields and earlier layers that holds for the whole batch, such as `sum(y) == 1`."""
    layers: tuple[Layer, ...]
    """What runs if it holds."""


@dataclass(frozen=True, kw_only=True)
class Switch(Layer):
    """Runs the first case that holds, chosen anew at each step; the others get a zero gradient."""

    cases: tuple[Case, ...]
    """The branches, which must all give one shape."""
    default: tuple[Layer, ...] = ()
    """What runs if no case holds. Default: the input is passed on."""

    def check(self) -> None:
        super().check()
        if not self.cases:
            raise ArgumentError("cases", "needs at least one case")

    def connect(self, site: Site) -> Forward:
        conditions = [_condition(case.when, site, index) for index, case in enumerate(self.cases)]
        branches = [(("cases", index, "layers"), case.layers) for index, case in enumerate(self.cases)]
        *bodies, default = _branches(site, [*branches, (("default",), self.default)])

        def apply(x: Tensor, values: Values) -> Tensor:
            cases = [
                (partial(condition, values), partial(body, x, values))
                for condition, body in zip(conditions, bodies, strict=True)
            ]
            return switch(cases, partial(default, x, values))

        return apply

    def size(self) -> int:
        return 1 + sum(_size(case.layers) for case in self.cases) + _size(self.default)


def _condition(when: Expression, site: Site, index: int) -> Callable[[Values], Tensor]:
    key = ("cases", index, "when")
    found = {name: site.find(name, *key) for name in when.names}
    try:
        example = when.holds({name: wire.tensor for name, wire in found.items()})
    except ShapeError as error:
        raise site.error(str(error), *key) from None
    if example.size != 1:
        raise site.error(
            f"must give one answer for the batch, not one of shape {list(example.shape)}; "
            "reduce it with `sum`, `mean`, `min` or `max`",
            *key,
        )
    return lambda values: when.holds({name: values[wire.name] for name, wire in found.items()})


def _branches(site: Site, branches: Sequence[tuple[KeyPath, Sequence[Layer]]]) -> list[Forward]:
    built = [site.nest(layers, *key, branch=True) for key, layers in branches]
    first = built[0][1]
    for (key, layers), (_, output) in zip(branches, built, strict=True):
        if output.shape != first.shape:
            gives = "these layers give" if layers else "with no layers here the input is passed on, with"
            raise site.error(
                f"{gives} shape {list(output.shape)}, but the first case gives {list(first.shape)}", *key
            )
    same_type = all(output.dtype == first.dtype for _, output in built)
    return [partial(_run_branch, body, same_type) for body, _ in built]


def _run_branch(body: Forward, keep_type: bool, x: Tensor, values: Values) -> Tensor:
    # A copy, so that a layer named like a field hides that field inside its own branch only.
    output = body(x, dict(values))
    return output if keep_type else as_floats(output)


def _size(layers: Sequence[Layer]) -> int:
    return sum(layer.size() for layer in layers)
