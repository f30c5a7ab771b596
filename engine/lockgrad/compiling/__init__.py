"""`lockgrad.compile`: a whole train step, written as plain Python, as one native call."""

import functools
import inspect
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, cast

from lockgrad.compiling.arguments import Arguments, stand_in
from lockgrad.compiling.variant import Variant
from lockgrad.core.context import changed, context
from lockgrad.core.storage import Arena
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import every_path
from lockgrad.core.trees import map_leaves, set_members
from lockgrad.nn.module import Module
from lockgrad.step import Mode, Settings

_COPIED = ("__name__", "__qualname__", "__doc__")
_MOST_VARIANTS = 256
_MISSES_BEFORE_WARNING = 10


def compile(
    function: Callable[..., Any] | None = None,
    *,
    mode: Mode = "static",
    device: str = "cpu",
    threads: int | None = None,
) -> Any:
    """Compile a function of tensors: forward, backward and the optimizer's step may all be in it.

    The result does what `function` does, or raises an error that names what it cannot repeat.
    Tensors, arrays and floats among the arguments are inputs of the step. It is traced again for
    a new shape, and when any other value that it depends on has changed. Use it as a decorator or call it.
    """
    settings = Settings(mode=mode, device=device, threads=threads)
    if function is None:
        return functools.partial(compile, mode=mode, device=device, threads=threads)
    return _compiled(function, settings)


def _compiled(function: Callable[..., Any], settings: Settings) -> "_Compiled":
    return (_CompiledModule if isinstance(function, Module) else _Compiled)(function, settings)


class _Compiled:
    """Stands in for a function: as a method too, and in a copy of the model that holds it."""

    __wrapped__: Any
    _settings: Settings
    _runner: Callable[[Arguments], Any]

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        runner = (_EagerFunction if settings.mode == "eager" else _TracedFunction)(function, settings)
        named = {name: getattr(function, name) for name in _COPIED if hasattr(function, name)}
        vars(self).update(named, __wrapped__=function, _settings=settings, _runner=runner)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if context.gradients is not None or context.device:  # Inside another step, it is a part of that one.
            return every_path(lambda: self.__wrapped__(*arguments, **keywords))
        return self._runner(Arguments(arguments, keywords))

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _compiled, (self.__wrapped__, self._settings)


class _CompiledModule(_Compiled, Module):
    """Stands in for a module, whose parameters, mode and other attributes are its own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    @property
    def training(self) -> bool:  # type: ignore[override]
        return bool(self.__wrapped__.training)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self(*arguments, **keywords)

    def members(self) -> Mapping[str, Any]:
        return cast(Module, self.__wrapped__).members()


class _EagerFunction:
    """Runs the function's Python at each call, on the arguments that a trace would give it."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self._function, self._settings = function, settings
        self._signature = inspect.signature(function)

    def __call__(self, call: Arguments) -> Any:
        values = [
            given if isinstance(given, Tensor) else stand_in(given, array, name)
            for given, array, name in zip(call.inputs, call.arrays, call.names(self._signature), strict=True)
        ]
        result, changes = call.pass_to(self._run, values)
        originals = dict(zip(map(id, values), call.inputs, strict=True))
        for place, content in changes.items():  # The containers keep the caller's own arrays and floats.
            set_members(call.containers[place], map_leaves(lambda x: originals.get(id(x), x), content))
        return result

    def _run(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._settings.gpu is None:
            return every_path(lambda: self._function(*arguments, **keywords))
        from lockgrad.backends.cuda.eager import GpuOps
        from lockgrad.backends.cuda.gpu import open_gpu

        gpu = open_gpu(self._settings.gpu)
        with gpu.lock, changed(context, device=GpuOps(gpu, tf32=False)):
            return every_path(lambda: self._function(*arguments, **keywords))


class _TracedFunction:
    """Finds the variant whose assumptions hold for a call, or traces a new one."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self._function, self._settings = function, settings
        self._variants: dict[object, list[Variant]] = {}
        self._newest: deque[tuple[object, Variant]] = deque(maxlen=_MOST_VARIANTS)
        self._arena = Arena()
        self._misses = 0

    def __call__(self, call: Arguments) -> Any:
        for variant in self._variants.get(call.key, ()):
            if variant.serves(call):
                self._misses = 0
                return variant.run(call)
        self._note_miss(call)
        variant = Variant(self._function, call, self._settings, self._arena)
        if variant.is_reusable:
            self._newest.appendleft((call.key, variant))
            self._variants = {}
            for key, each in self._newest:
                self._variants.setdefault(key, []).append(each)
        return variant.run(call)

    def _note_miss(self, call: Arguments) -> None:
        self._misses += 1
        if self._misses == _MISSES_BEFORE_WARNING:
            slot = next((each.guards.first_changed() for each in self._variants.get(call.key, ())), None)
            cause = slot.label or "a set of attributes or keys" if slot else "a shape or a fixed argument"
            name = getattr(self._function, "__name__", type(self._function).__name__)
            warnings.warn(
                f"`{name}` has been compiled anew at {self._misses} calls in a row, since {cause} keeps "
                "changing. Pass a value that changes often as a float or a tensor, or use an `nn.Buffer`",
                RuntimeWarning,
                stacklevel=4,
            )
