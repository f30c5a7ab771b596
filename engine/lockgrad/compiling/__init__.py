"""`lockgrad.compile`: a whole train step, written as plain Python, as one native call."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, cast

from lockgrad.compiling.arguments import Arguments
from lockgrad.compiling.variant import Variant
from lockgrad.core.context import changed, context
from lockgrad.core.storage import Arena
from lockgrad.core.tracing import every_path
from lockgrad.core.trees import set_members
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
        given = call.rebuilt(call.eager_values(self._signature))
        if self._settings.gpu is None:
            result = every_path(lambda: self._function(*given.arguments, **given.keywords))
        else:
            from lockgrad.backends.cuda.eager import GpuOps
            from lockgrad.backends.cuda.gpu import open_gpu

            gpu = open_gpu(self._settings.gpu)
            with gpu.lock, changed(context, device=GpuOps(gpu, tf32=False)):
                result = every_path(lambda: self._function(*given.arguments, **given.keywords))
        for place, content in given.changed_containers().items():
            set_members(call.containers[place], call.restored(content))
        return result


class _TracedFunction:
    """Finds the variant whose assumptions hold for a call, or traces a new one."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self._function, self._settings = function, settings
        self._variants: dict[object, list[Variant]] = {}
        self._by_age: list[tuple[object, Variant]] = []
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
            self._keep(call.key, variant)
        return variant.run(call)

    def _keep(self, key: object, variant: Variant) -> None:
        self._variants[key] = [variant, *self._variants.get(key, ())]
        self._by_age.append((key, variant))
        if len(self._by_age) > _MOST_VARIANTS:
            key, oldest = self._by_age.pop(0)
            self._variants[key].remove(oldest)
            if not self._variants[key]:
                del self._variants[key]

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
