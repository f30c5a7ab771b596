"""The Python state that a function can reach while it is traced.

A trace writes into the step whatever Python values it read. To know which those are, the functions
that run are observed. From the function, its arguments and those functions' globals, every attribute
is followed that their bytecode names. That finds more than was read, which at worst costs another trace.
The globals of libraries are taken to be constants.
"""

import dis
import functools
import gc
import inspect
import io
import pickle
import random
import sys
import types
import weakref
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lockgrad.core import slots
from lockgrad.core.slots import IMMUTABLE, MISSING, Slot
from lockgrad.core.storage import is_read_only_file
from lockgrad.core.tensor import Tensor
from lockgrad.errors import is_library, user_line


@dataclass
class CodeNames:
    """The names that some code looks up. An attribute's starts with a dot; a variable's does not."""

    used: set[str] = field(default_factory=set)
    """Names that are read, set or deleted, other than in the two ways below."""
    called: set[str] = field(default_factory=set)
    """Those that are called as methods. So `optimizer.step()` says nothing of a counter called `step`."""
    indexed: dict[str, set[str]] = field(default_factory=dict)
    """Those that are indexed by a constant, as in `settings["rate"]`, with those constants."""

    def add(self, instructions: list[dis.Instruction]) -> None:
        for at, instruction in enumerate(instructions):
            self._add(instruction, _constant_index(instructions[at + 1 : at + 4]))

    def names_attribute(self, name: str, value: object) -> bool:
        """Whether the code may read or set an attribute of this name that holds this value."""
        return name in self.used or name in self.indexed or (name in self.called and callable(value))

    def names_entry(self, name: str, key: object) -> bool:
        """Whether the code may read or set this entry of the dict that it knows by this name."""
        return name in self.used or name in self.called or key in self.indexed.get(name, (key,))

    def _add(self, instruction: dis.Instruction, index: str | None) -> None:
        kind, name = instruction.opname, instruction.argval
        if kind == "MATCH_CLASS":
            self.used.add(".__match_args__")
        elif kind == "LOAD_METHOD" or (kind == "LOAD_ATTR" and "NULL|self" in instruction.argrepr):
            self.called.add(f".{name}")
        elif kind.endswith(("_ATTR", "IMPORT_FROM", "_GLOBAL", "_DEREF")):
            spelling = name if kind.endswith(("_GLOBAL", "_DEREF")) else f".{name}"
            if index is not None and name != "__dict__":
                self.indexed.setdefault(spelling, set()).add(index)
            else:
                self.used.add(spelling)


def _constant_index(following: list[dis.Instruction]) -> str | None:
    """The string, if these instructions do `["string"]` or `.get("string", ...)` to the value before them."""
    is_get = bool(following) and following[0].argval == "get"
    match following[1:] if is_get else following[:2]:
        case [key, last] if key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            ends = ("PRECALL", "CALL", "LOAD_CONST") if is_get else ("BINARY_SUBSCR", "[]")
            return key.argval if last.opname in ends or last.argrepr in ends else None
    return None


# Objects of these built-in types hold functions or data that no Python code need name in order to use them.
_WRAPPERS: tuple[type, ...] = (
    *(types.MethodType, types.BuiltinMethodType, property, classmethod, staticmethod, functools.partial),
    *(type(functools.cache(len)), types.MappingProxyType),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
# Code that uses one of these may read any attribute of any object.
_REFLECTION = {"attrgetter", ".attrgetter", ".__dict__", ".__match_args__"}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)


@dataclass(eq=False)
class _Holder:
    """An object with attributes, or a dict, some of whose slots are watched."""

    value: Any
    entries: Mapping[Any, Any]
    keys: set[Any]
    unwatched: set[Any]
    libraries: set[str]
    """The modules of its library classes. Only their code counts, of all library code, as reading it."""
    names: set[str] = field(default_factory=set)
    """For a dict: the names under which it was found; an empty one where it has none."""
    is_read_whole: bool = False

    def slot(self, key: Any) -> Slot:
        if self.entries is self.value:
            return slots.entry_slot(f"`{max(self.names).lstrip('.')}[{key!r}]`", self.entries, key)
        if isinstance(self.value, type | ModuleType | FunctionType):
            owner = self.value if isinstance(self.value, type) else None
            return slots.entry_slot(f"`{self.value.__name__}.{key}`", self.entries, key, owner)
        label = f"`self.{key}` in `{type(self.value).__name__}`"
        if key in self.entries:
            return slots.entry_slot(label, self.entries, key)
        return slots.attribute_slot(label, self.value, key)


class PythonState:
    """Collects the slots that the observed code can reach, each before that code runs."""

    def __init__(self, roots: Iterable[object], where: str) -> None:
        self.slots: list[Slot] = []
        self.reached: dict[int, object] = {}
        """The objects from before the trace, by id."""
        self.new_tensors: set[Tensor] = set()
        """The tensors that the traced code made from data."""
        self.unrepeatable: list[tuple[str, str]] = []
        """Where the code did something that leaves no mark in a slot, and what that was."""
        self._where = where
        self._generators: list[Slot] = []
        self._iterators: list[tuple[str, str]] = []
        self._holders: dict[int, _Holder] = {}
        self._codes: dict[int, CodeType] = {}
        self._globals: set[tuple[int, str]] = set()
        self._user_names = CodeNames()
        self._library_names: dict[str, CodeNames] = defaultdict(CodeNames)
        self._pending: deque[tuple[object, str]] = deque()
        shared_generators = (random.random, np.random.get_state)
        self._reach((*roots, *shared_generators))

    def observe(self, frame: FrameType) -> None:
        """Watch what a function that is about to run may read."""
        if id(frame.f_code) not in self._codes:
            self._codes[id(frame.f_code)] = frame.f_code
            self._learn(frame)

    def observe_attribute(self, value: object, name: str) -> None:
        """Watch what `getattr` or its like reads, which no bytecode names. `vars` reads `__dict__`."""
        if name not in ("__dict__", "__reduce_ex__"):
            self._user_names.used.add(f".{name}")
            self._scan([*self._holders.values()])
        elif holder := self._holders.get(id(value)):
            holder.is_read_whole = True
            self._scan([holder])
        self._reach(())

    def note_unrepeatable(self, action: str) -> None:
        self.unrepeatable.append((user_line(), action))

    def writes(self) -> dict[Slot, Any]:
        """The slots that the code has changed or added so far, with their present values."""
        for holder in self._holders.values():
            for key in () if isinstance(holder.value, ModuleType) else holder.entries.keys() - holder.keys:
                holder.keys.add(key)
                self.slots.append(added := replace(holder.slot(key), where=self._where))
                added.value = MISSING
        return {slot: slot.read() for slot in self.slots if slot.write and slot.has_changed}

    def other_changes(self) -> list[tuple[str, str]]:
        """Where the code changed what cannot be put back, such as an array or a generator, and how."""
        drawn = "draws from Python's or NumPy's generator; use `lockgrad.rand` or `randn`"
        contents = [slot for slot in self.slots if not slot.write and slot.label and slot.has_changed]
        advanced = [(where, name) for where, name in self._iterators if name in {"", *self._user_names.used}]
        return [
            *((where, "takes values from an iterator; pass them as arguments") for where, _ in advanced),
            *((slot.where, drawn) for slot in self._generators if slot.has_changed),
            *((slot.where, f"changes {slot.label}; keep it in an `nn.Buffer`") for slot in contents),
        ]

    def _learn(self, frame: FrameType) -> None:
        """Follow the names of code that runs for the first time."""
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        names = self._library_names[module] if is_library(module) else self._user_names
        names.add(instructions := [*dis.get_instructions(code)])
        names.used.add(f".{code.co_name}")  # An operator or a call reaches a method without naming it.
        if is_library(module):
            self._scan([each for each in self._holders.values() if module in each.libraries])
        else:
            self._where = f"{code.co_filename}, line {code.co_firstlineno}"
            named = {x.argval for x in instructions if x.opname.endswith("_GLOBAL")}
            self._watch_globals(frame.f_globals, named, code)
            imported = [x.argval for x in instructions if x.opname == "IMPORT_NAME"]
            self._pending += [(sys.modules.get(name), "") for name in imported]
            self._scan([*self._holders.values()])
        self._reach(())

    def _watch_globals(self, variables: dict[str, Any], names: set[str], code: CodeType) -> None:
        by_string = {name for name in variables if name in code.co_consts} if "globals" in names else set()
        for name in names | by_string:
            if (id(variables), name) not in self._globals:
                self._globals.add((id(variables), name))
                self._watch(slots.entry_slot(f"the global `{name}`", variables, name), name)

    def _watch(self, slot: Slot, name: str = "") -> None:
        slot.where = self._where
        self.slots.append(slot)
        self._pending.append((slot.value, name))

    def _reach(self, values: Iterable[object]) -> None:
        """Follow these values, and all that is pending, as far as the names seen so far lead."""
        self._pending += [(value, "") for value in values]
        while self._pending:
            value, name = self._pending.popleft()
            if isinstance(value, IMMUTABLE) or value is MISSING:
                continue
            if id(value) not in self.reached:
                self.reached[id(value)] = value
                self._open(value, name)
            if holder := self._holders.get(id(value)):
                holder.names.add(name)
                self._scan([holder])

    def _open(self, value: Any, name: str) -> None:
        label = f"`{name.lstrip('.')}`" if name else f"a {type(value).__name__}"
        is_opaque = not hasattr(value, "__dict__") and not isinstance(value, io.IOBase)
        if isinstance(value, Tensor):
            self._watch(slots.attribute_slot("a tensor's `requires_grad`", value, "requires_grad"))
        elif isinstance(value, np.ndarray | bytearray | array):
            if not is_read_only_file(value):
                self._watch(slots.summary_slot(label, functools.partial(slots.content, value)))
        elif isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            state = slots.summary_slot(label, functools.partial(pickle.dumps, value))
            self._generators.append(replace(state, where=self._where))
        elif isinstance(value, Iterator) and is_opaque:
            self._iterators.append((self._where, name))  # Its position cannot be seen, so naming it counts.
        else:
            self._open_content(value, label)
            self._open_attributes(value)

    def _open_content(self, value: Any, label: str) -> None:
        inside: Iterable[object] = ()
        if isinstance(value, list | deque):
            self._watch(slots.sequence_slot(label, value))
        elif isinstance(value, ContextVar):
            self._watch(Slot(label, functools.partial(value.get, MISSING)))
        elif isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__", "")):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._watch(slots.cell_slot(f"the variable `{name}`", cell), name)
            inside = value.__defaults__, value.__kwdefaults__
        elif isinstance(value, set):
            self._watch(slots.summary_slot(label, value.copy))
            inside = value
        elif isinstance(value, (tuple, *_WRAPPERS)):
            inside = value if isinstance(value, tuple) else gc.get_referents(value)
        elif isinstance(value, weakref.ref):
            inside = [value()]
        self._pending += [(each, "") for each in inside]

    def _open_attributes(self, value: Any) -> None:
        kinds = value.__mro__[1:] if isinstance(value, type) else type(value).__mro__
        attributes = getattr(value, "__dict__", {})
        self._pending += [(kind, "") for kind in kinds if not is_library(_module_of(kind))]
        self._pending += [(attributes.get("__wrapped__"), "")]
        if isinstance(value, type | FunctionType) and is_library(_module_of(value)):
            return
        entries = value if isinstance(value, dict) else attributes
        if entries is value and attributes:
            self._pending.append((attributes, ""))
        members = [
            name
            for kind in type(value).__mro__
            if "__slots__" in vars(kind)
            for name, member in vars(kind).items()
            if inspect.ismemberdescriptor(member)
        ]
        if entries is value or hasattr(value, "__dict__") or members:
            libraries = set(filter(is_library, map(_module_of, type(value).__mro__)))
            self._holders[id(value)] = _Holder(value, entries, {*entries}, {*entries, *members}, libraries)
            if not _is_library_module(value):
                self._watch(slots.summary_slot("", functools.partial(list, entries)))

    def _scan(self, holders: list[_Holder]) -> None:
        """Watch the holders' slots that the code seen so far names."""
        for holder in holders:
            for key in [key for key in holder.unwatched if self._is_named(holder, key)]:
                holder.unwatched.remove(key)
                name = "" if holder.entries is holder.value else f".{key}"
                slot = holder.slot(key)
                if _is_library_module(holder.value):
                    self._pending.append((slot.value, name))
                else:
                    self._watch(slot, name)

    def _is_named(self, holder: _Holder, key: Any) -> bool:
        is_read_whole = holder.is_read_whole or not self._user_names.used.isdisjoint(_REFLECTION)
        if is_read_whole and not str(key).startswith("__") and not isinstance(holder.value, ModuleType):
            return True
        if holder.entries is holder.value:
            return any(self._user_names.names_entry(name, key) for name in holder.names)
        value = holder.entries.get(key, callable)  # A member of `__slots__` may be callable.
        readers = (self._user_names, *map(self._library_names.__getitem__, holder.libraries))
        return any(names.names_attribute(f".{key}", value) for names in readers)


def _module_of(definition: type | FunctionType) -> str:
    return str(definition.__module__)  # Cython's types have a descriptor there.


def _is_library_module(value: object) -> bool:
    return isinstance(value, ModuleType) and is_library(value.__name__)
