"""`Module`: a function of tensors that owns parameters."""

import reprlib
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from lockgrad.core.context import context, scope
from lockgrad.core.side_effects import refusing_side_effects
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import every_path
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import Shape


class Parameter(Tensor):
    """A tensor that an optimizer trains. Set `requires_grad` to false to freeze it."""

    __slots__ = ("sparse",)
    is_state = True

    def __init__(self, data: ArrayLike | Tensor | Deferred, sparse: bool = False) -> None:
        super().__init__(data, requires_grad=True)
        self.sparse = sparse
        """Whether its gradient is a `SparseGradient`: only the rows that the batch looked up."""


class Buffer(Tensor):
    """A tensor that is saved with a model but not trained. Change it with `assign`."""

    __slots__ = ()
    is_state = True


class UnmatchedKeys(NamedTuple):
    """The names that `load_state_dict` found on one side alone."""

    missing_keys: list[str]
    """The model's tensors that got no value."""
    unexpected_keys: list[str]
    """The values for which the model has no tensor."""


class Module:
    """Subclass it, keep parameters and other modules in attributes, and write `forward`.

    Lists, tuples and dicts of them count too. A parameter's name is its attribute path.
    """

    training = True
    scope_name: str | None = None

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `forward` method")

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        # In a trace, refuse the Python side effects of the outermost user-written module and all it calls.
        is_unwatched = context.trace is not None and context.python_state is None
        is_built_in = type(self).__module__.startswith("lockgrad.")
        watch = refusing_side_effects(self.forward) if is_unwatched and not is_built_in else nullcontext()
        with scope(self.scope_name or context.scope), watch:
            return every_path(lambda: self.forward(*arguments, **keywords))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and not value.is_state:
            old = self.__dict__.get(name)
            if isinstance(old, Parameter | Buffer):
                kind = "Parameter" if isinstance(old, Parameter) else "Buffer"
                raise ArgumentError(
                    name,
                    f"is an `nn.{kind}`, and a plain tensor in its place would be neither trained nor saved; "
                    f"use `.{name}.assign(...)`, or wrap the new value in `nn.{kind}`",
                )
        super().__setattr__(name, value)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        """The class, with its settings and its parameters' shapes, and a line for each module within."""
        own, inner = [], []
        for name, part in _flattened(self):
            if isinstance(part, Module):
                inner.append(textwrap.indent(f"({name}): {part!r}\n", "  "))
            elif isinstance(part, Parameter):
                own.append(f"{name}={list(part.shape)}")
            elif _is_setting(part) and not name.startswith("_") and not hasattr(Module, name):
                own.append(f"{name}={reprlib.repr(part)}")
        lines = "".join(["\n", *inner]) if inner else ""
        return f"{type(self).__name__}({', '.join(own)}{lines})"

    def named_modules(self) -> dict[str, "Module"]:
        """The modules within this one, at any depth."""
        return {name: part for name, part in self._parts() if isinstance(part, Module)}

    def named_parameters(self) -> dict[str, Parameter]:
        return {name: part for name, part in self._parts() if isinstance(part, Parameter)}

    def named_buffers(self) -> dict[str, Buffer]:
        return {name: part for name, part in self._parts() if isinstance(part, Buffer)}

    def parameters(self) -> list[Parameter]:
        """The parameters, each with its `name` set to its path, which an optimizer's `no_decay` matches."""
        named = self.named_parameters()
        for name, parameter in named.items():
            parameter.name = name
        return list(named.values())

    def named_tensors(self) -> dict[str, Tensor]:
        """The parameters and buffers by path: the tensors themselves, where `state_dict` gives snapshots."""
        return {**self.named_parameters(), **self.named_buffers()}

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of the parameters and buffers, which further training leaves as they are."""
        values = {name: tensor.detach() for name, tensor in self.named_tensors().items()}
        for value in values.values():
            value.is_stored = True
        return values

    def load_state_dict(self, values: Mapping[str, ArrayLike | Tensor], strict: bool = True) -> UnmatchedKeys:
        """Assign the parameters and buffers. Values that do not fit are refused, and then change nothing.

        With `strict=False`, names that only one side has are passed over and returned. Shapes must still fit.
        """
        state = self.named_tensors()
        missing, unexpected = [x for x in state if x not in values], [x for x in values if x not in state]
        if strict and (missing or unexpected):
            names = ", ".join(sorted(missing + unexpected))
            raise ShapeError(f"the model and the values do not both have {names}; `strict=False` allows that")
        check_shapes({name: tensor.shape for name, tensor in state.items()}, values)
        for name in state.keys() & values.keys():
            state[name].assign(values[name])
        return UnmatchedKeys(missing, unexpected)

    def train(self, training: bool = True) -> Self:
        self.training = training
        for module in self.named_modules().values():
            module.training = training
        return self

    def eval(self) -> Self:
        """Turn dropout off, and make batch norm use its running statistics."""
        return self.train(False)

    def name_scopes(self) -> Self:
        """Label each inner module's ops with its attribute path, for profiles and messages."""
        for name, module in self.named_modules().items():
            module.scope_name = name
        return self

    def _parts(self) -> Iterator[tuple[str, Any]]:
        """Each module and tensor within, once, under its first path."""
        seen = {id(self)}

        def walk(prefix: str, holder: Any) -> Iterator[tuple[str, Any]]:
            for key, part in _members(holder):
                if id(part) not in seen and isinstance(part, Module | Tensor | list | tuple | dict):
                    seen.add(id(part))
                    yield f"{prefix}{key}", part
                    yield from walk(f"{prefix}{key}.", part)

        return walk("", self)

    def members(self) -> Mapping[str, Any]:
        """What this module holds, by the names that start its parameters' paths."""
        return vars(self)


class Sequential(Module):
    """Modules applied one after another. Their parameters are named by position: `0.weight`."""

    def __init__(self, *layers: Module) -> None:
        self.layers = list(layers)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    def members(self) -> Mapping[str, Any]:
        others = {name: part for name, part in vars(self).items() if name != "layers"}
        return {str(position): layer for position, layer in enumerate(self.layers)} | others


def _members(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, Module):
        return list(holder.members().items())
    if isinstance(holder, dict):
        return list(holder.items())
    return list(enumerate(holder)) if isinstance(holder, list | tuple) else []


def _flattened(holder: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A module's own members by path, with its lists and dicts opened."""
    for key, part in _members(holder):
        if _is_setting(part) or not isinstance(part, list | tuple | dict):
            yield f"{prefix}{key}", part
        else:
            inside = _flattened(part, f"{prefix}{key}.")
            yield from ((name, each) for name, each in inside if isinstance(each, Module | Parameter))


def _is_setting(value: object) -> bool:
    items = value if isinstance(value, tuple) and value else (value,)
    return all(isinstance(item, int | float | str) for item in items)


def check_shapes(shapes: Mapping[str, Shape], values: Mapping[str, ArrayLike | Tensor]) -> None:
    """Refuse a value of a `state_dict` that has another shape than the one needed under its name."""
    for name in filter(values.__contains__, shapes):
        value = values[name]
        if (found := value.shape if isinstance(value, Tensor) else np.shape(value)) != shapes[name]:
            raise ShapeError(f"cannot assign {list(found)} to `{name}`, a tensor of {list(shapes[name])}")
