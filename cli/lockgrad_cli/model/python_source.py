"""A model that the user wrote in Python: loading it, and pointing at their line when it fails."""

import contextlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from lockgrad.errors import ArgumentError, BoundsError, LockgradError
from lockgrad.messages import listed
from lockgrad.nn import Module
from lockgrad_cli.config.networks import PythonNetwork
from lockgrad_cli.errors import InputError

# Not the file's stem, which may be the name of a library.
MODULE_NAME = "lockgrad_user_model"

# A TraceError begins with the place, which a quoted line would say twice.
_ENGINE_PLACE = re.compile(r"^.*, line \d+: ")


def make_module(network: PythonNetwork) -> tuple[Module, tuple[Path, ...]]:
    """Call the factory. Returns its module, and its file with the files beside it that it imported."""
    path, name = network.factory.path, network.factory.name
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ArgumentError("factory", f"cannot read {path}: {error.strerror}") from None
    files = [path]
    with _neighbours_importable(files):
        with pointing_at(files, "loading the model"):
            namespace = _execute(source, path)
        factory = _find_factory(namespace, name, path)
        _check_arguments(factory, name, network.args)
        with pointing_at(files, f"calling `{name}`"):
            module = factory(**network.args)
    if not isinstance(module, Module):
        raise ArgumentError(
            "factory", f"`{name}` must give a `lockgrad.nn.Module`, not {type(module).__name__}"
        )
    return module, tuple(files)


def loss_method(module: Module) -> Callable[..., object] | None:
    """The module's own `loss`, if it has such a method."""
    method = getattr(module, "loss", None)
    return method if inspect.ismethod(method) else None


def fields_named(
    module: Module, available: Collection[str], target: str | None, method: str = "forward"
) -> tuple[str, ...]:
    """The fields that a method has parameters for. `**fields` takes all the others except the target."""
    owner = type(module).__name__
    if type(module).forward is Module.forward:
        raise ArgumentError("factory", f"`{owner}` has no `forward` method")
    names = []
    for name, parameter in inspect.signature(getattr(module, method)).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += [field for field in available if field != target]
        elif name in available:
            names.append(name)
        elif parameter.default is parameter.empty:
            raise ArgumentError(
                "factory", f"`{owner}.{method}` asks for `{name}`, but the fields are {listed(available)}"
            )
    return tuple(dict.fromkeys(names))


@contextlib.contextmanager
def pointing_at(files: Collection[Path], doing: str) -> Iterator[None]:
    """Turn a failure into a refusal that quotes the last line of `files` that ran."""
    try:
        yield
    except (BoundsError, MemoryError):
        raise  # Faults of the data or the machine, which read the same for every kind of network.
    except SyntaxError as error:
        raise InputError(
            _quote(error.filename, error.lineno, f"SyntaxError: {error.msg}", error.text)
        ) from error
    except (Exception, SystemExit) as error:
        problem = str(error) if isinstance(error, LockgradError) else f"{type(error).__name__}: {error}"
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files
        ]
        if not frames:
            raise InputError(f"{next(iter(files))}: {doing}: {problem}") from error
        last = frames[-1]
        raise InputError(
            _quote(last.filename, last.lineno, _ENGINE_PLACE.sub("", problem), last.line)
        ) from error


def _quote(file: str | None, number: int | None, problem: str, line: str | None) -> str:
    return f"{file}:{number}: {problem}\n    {(line or '').strip()}".rstrip()


def _execute(source: bytes, path: Path) -> ModuleType:
    namespace = ModuleType(MODULE_NAME)
    namespace.__file__ = str(path)
    sys.modules[MODULE_NAME] = namespace  # `dataclasses` looks a class's module up there.
    exec(compile(source, path, "exec", dont_inherit=True), namespace.__dict__)
    return namespace


def _find_factory(namespace: ModuleType, name: str, path: Path) -> Callable[..., object]:
    factory: object = getattr(namespace, name, None)
    if isinstance(factory, Module):
        raise ArgumentError(
            "factory", f"`{name}` is a module already; name its class, or a function that makes it"
        )
    if not callable(factory):
        own = [
            key for key, value in vars(namespace).items() if getattr(value, "__module__", "") == MODULE_NAME
        ]
        choices = f"; it defines {', '.join(own)}" if own else ""
        raise ArgumentError("factory", f"{path.name} has no class or function `{name}`{choices}")
    return factory


def _check_arguments(factory: Callable[..., object], name: str, arguments: dict[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
        signature.bind_partial(**arguments)  # A misspelt key is also a missing one; name the spelling.
        signature.bind(**arguments)
    except (TypeError, ValueError) as error:
        raise ArgumentError("args", f"do not fit `{name}`: {error}") from None


@contextlib.contextmanager
def _neighbours_importable(files: list[Path]) -> Iterator[None]:
    """Let `files[0]` import the files beside it, and add those that it does to `files`.

    They are forgotten afterwards, since the next model's neighbours may have the same names.
    """
    folder, known = files[0].parent, set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sorted(set(sys.modules) - known):
            if (
                getattr(sys.modules[name], "__file__", None) == str(folder / f"{name}.py")
                and name != MODULE_NAME
            ):
                files.append(folder / f"{name}.py")
                del sys.modules[name]
