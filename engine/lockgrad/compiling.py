"""`lockgrad.compile`: a whole train step, written as plain Python, as one native call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from lockgrad.core import random
from lockgrad.core.branches import every_path
from lockgrad.core.context import changed, context
from lockgrad.core.dtypes import INT64
from lockgrad.core.tensor import Tensor
from lockgrad.core.trees import map_leaves
from lockgrad.nn.side_effects import plain_numbers, refusing_side_effects
from lockgrad.step import Mode, Settings, Step


def compile(
    function: Callable[..., Any] | None = None,
    *,
    mode: Mode = "static",
    device: str = "cpu",
    threads: int | None = None,
) -> Any:
    """Compile a function of tensors: forward, backward and the optimizer's step may all be in it.

    Tensors, arrays and floats among its arguments are inputs of the step. Any other argument, such
    as an integer or a flag, is fixed, and a new value or a new shape compiles the function again.
    It returns tensors, alone or in tuples, lists and dicts. Use it as a decorator or call it.
    """
    settings = Settings(mode=mode, device=device, threads=threads)
    if function is None:
        return functools.partial(_Compiled, settings=settings)
    return _Compiled(function, settings)


class _Slot(str):
    """Marks the place of the tensor with this name among arguments or results."""


class _Compiled:
    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        functools.update_wrapper(self, function)
        self.function, self.settings = function, settings
        self.signature = inspect.signature(function)
        self.seed, self.calls = Tensor(random.current_seed(), INT64), Tensor(0, INT64)
        self.variants: list[_Variant] = []

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if context.gradients is not None:  # Called inside another step, it becomes part of that one.
            return every_path(lambda: self.function(*arguments, **keywords))
        inputs: dict[str, Any] = {}
        given = self.signature.bind(*arguments, **keywords).arguments
        template = {name: _extract(value, name, inputs) for name, value in given.items()}
        shapes = [np.shape(value) for value in inputs.values()]
        variant = next((each for each in self.variants if each.serves(template, shapes)), None)
        if variant is not None:
            return variant.run(inputs)
        variant = _Variant(self, template, shapes)
        results = variant.run(inputs)
        variant.assumed = variant.module_numbers()
        self.variants.append(variant)
        return results


class _Variant:
    """The function as traced for one set of shapes, of fixed arguments and of its modules' plain numbers."""

    def __init__(self, owner: _Compiled, template: dict[str, Any], shapes: list[tuple[int, ...]]) -> None:
        self.owner, self.template, self.shapes = owner, template, shapes
        self.modules: dict[int, object] = {}
        self.assumed: list[dict[str, float]] = []
        self.results: Any = None
        self.step = Step(self._as_step, owner.settings)

    def module_numbers(self) -> list[dict[str, float]]:
        return [plain_numbers(module) for module in self.modules.values()]

    def serves(self, template: dict[str, Any], shapes: list[tuple[int, ...]]) -> bool:
        if (template, shapes) != (self.template, self.shapes):
            return False
        return self.owner.settings.mode == "eager" or self.assumed == self.module_numbers()

    def run(self, inputs: dict[str, Any]) -> Any:
        outputs = self.step(**inputs)
        return _fill(self.results, {name: Tensor(array) for name, array in outputs.items()})

    def _as_step(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        owner = self.owner
        bound = inspect.BoundArguments(owner.signature, _fill(self.template, inputs))
        with (
            changed(context, calls=self.modules),
            random.keyed(owner.seed, owner.calls),
            refusing_side_effects(owner, owner.function),
        ):
            results = every_path(lambda: owner.function(*bound.args, **bound.kwargs))
        owner.calls.assign(owner.calls + 1)
        outputs: dict[str, Tensor] = {}
        self.results = _extract(results, "result", outputs)
        return outputs


def _extract(tree: Any, name: str, found: dict[str, Any]) -> Any:
    """Move the tensors in `tree` to `found`, and leave their names in their places."""

    def extract(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray | np.floating | float):
            return leaf
        slot = _Slot(f"{name}[{len(found)}]" if name in found else name)
        found[slot] = leaf
        return slot

    return map_leaves(extract, tree)


def _fill(tree: Any, tensors: dict[str, Tensor]) -> Any:
    return map_leaves(lambda leaf: tensors[leaf] if isinstance(leaf, _Slot) else leaf, tree)
