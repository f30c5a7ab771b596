"""What traced Python code did besides tensor ops. A compiled step repeats it, or refuses it."""

import builtins
import gc
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from lockgrad.core.context import Trace, changed, context
from lockgrad.core.python_state import PythonState
from lockgrad.core.slots import IMMUTABLE, MISSING, Slot
from lockgrad.core.tensor import Tensor
from lockgrad.core.trees import tensors_in
from lockgrad.errors import TraceError

# Importing a module and showing a warning are meant to happen only once.
_UNOBSERVED = ("importlib._bootstrap", "_frozen_importlib", "warnings", "_py_warnings")
_SYSTEM_MODULES = ("time", "datetime", "_datetime", "posix", "nt", "io", "_io", "_socket")
_HARMLESS = ("fspath", "_path_normpath", "_path_splitroot_ex", "strptime", "fromisoformat")


@dataclass
class SideEffects:
    """What a trace did to Python's state. All but `state` is filled in when the trace ends."""

    state: PythonState
    writes: dict[Slot, Any] = field(default_factory=dict)
    printed: str = ""
    initializes: bool = False
    """Whether it filled an empty slot with a new object, as a lazy layer does. The next run will not."""


@contextmanager
def recording_side_effects(
    function: Callable[..., Any], arguments: Iterable[object]
) -> Iterator[SideEffects]:
    """Around the tracing of `function`. If it fails or is refused, what it stored is put back."""
    trace = context.trace
    assert trace is not None
    effects = SideEffects(PythonState([function, *arguments], _definition(function)))
    state, observer = effects.state, _Observer(effects.state)
    try:
        with changed(context, python_state=state), observer.installed():
            yield effects
        effects.writes, effects.printed = state.writes(), observer.printed.getvalue()
        effects.initializes = any(_initializes(state, *write) for write in effects.writes.items())
        _refuse_unrepeatable(effects, trace)
    except BaseException:
        sys.stdout.write(observer.printed.getvalue())
        for slot in state.writes():
            assert slot.write is not None
            slot.write(slot.value)
        raise
    if not effects.initializes:
        trace.temporaries |= state.new_tensors


@contextmanager
def refusing_side_effects(function: Callable[..., Any]) -> Iterator[None]:
    """Around the tracing of a model for a step that repeats only tensor ops, as a config's does."""
    with recording_side_effects(function, ()) as effects:
        yield
    sys.stdout.write(effects.printed)
    for slot, value in effects.writes.items():
        was_set = slot.value is not MISSING and slot.value is not None
        if was_set and isinstance(value, IMMUTABLE) and not slot.label.startswith("`self.training`"):
            raise _changing_state(slot)


def _refuse_unrepeatable(effects: SideEffects, trace: Trace) -> None:
    for slot, value in effects.writes.items():
        if _changes_at_each_call(slot, value, trace):
            raise _changing_state(slot)
    if not effects.initializes:
        for where, action in (*effects.state.unrepeatable, *effects.state.other_changes()):
            raise _refusal(where, action)


def _initializes(state: PythonState, slot: Slot, value: object) -> bool:
    is_new_object = not isinstance(value, IMMUTABLE) and id(value) not in state.reached
    was_empty = slot.value is MISSING or slot.value is None
    return was_empty and is_new_object and not any(each.traced for each in tensors_in(value))


def _changes_at_each_call(slot: Slot, value: Any, trace: Trace) -> bool:
    """Whether a write is that of a counter, a growing list or a running value, which never repeats."""
    if all(isinstance(each, int | float) and not isinstance(each, bool) for each in (slot.value, value)):
        return True
    old, new = set(tensors_in(slot.value)), set(tensors_in(value))
    if slot.summary:  # A list may be filled anew with tensors.
        return bool(value) and (not new or not old.isdisjoint(new))
    return any(not each.is_state for each in new - old) and not (old - new).isdisjoint(trace.states)


def _changing_state(slot: Slot) -> TraceError:
    if slot.summary:
        return _refusal(
            slot.where, f"changes the list {slot.label}; fill it outside, with values that the step returns"
        )
    return _refusal(slot.where, f"sets {slot.label}; keep it in an `nn.Buffer`, and `assign` to that")


def _refusal(where: str, action: str) -> TraceError:
    return TraceError(f"{where}: a compiled step runs this Python only once, and it {action}")


def _definition(function: Any) -> str:
    function = getattr(function, "forward", function)
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)


def _visible(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in in Python, whose arguments a profile function can see, as it cannot a builtin's."""

    def stand_in(*arguments: Any) -> Any:
        return (
            sys._getframe(1).f_locals if builtin.__name__ == "vars" and not arguments else builtin(*arguments)
        )

    return stand_in


_REFLECTIVE = {builtin.__name__: _visible(builtin) for builtin in (getattr, hasattr, setattr, vars)}


class _Observer:
    """A profile function: it shows each call to the `PythonState`, and notes those that leave the process."""

    def __init__(self, state: PythonState) -> None:
        self.state = state
        self.printed = io.StringIO()
        self._unobserved: FrameType | None = None
        self._stdout, self._printed_before = sys.stdout, 0
        self._has_shown_tensor = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        previous, was_collecting = sys.getprofile(), gc.isenabled()
        gc.disable()  # A finalizer that closed a file would be taken for the traced code.
        sys.setprofile(self._on_event)
        try:
            with changed(builtins, **_REFLECTIVE):
                yield
        finally:
            sys.setprofile(previous if callable(previous) else None)
            if previous is not None and not callable(previous):
                previous.enable()  # cProfile
            if was_collecting:
                gc.enable()

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._unobserved is not None:
            if event == "return" and frame is self._unobserved:
                self._unobserved = None
        elif event == "call":
            if frame.f_globals.get("__name__") in _UNOBSERVED:
                self._unobserved = frame
            elif frame.f_code is _REFLECTIVE["vars"].__code__:
                self._on_reflection(frame)
            else:
                self._has_shown_tensor |= frame.f_code is Tensor.__repr__.__code__
                self.state.observe(frame)
        elif argument is print:
            self._on_print(starts=event == "c_call")
        elif event == "c_call" and not frame.f_globals.get("__name__", "").startswith("lockgrad."):
            self._on_builtin(argument)

    def _on_reflection(self, frame: FrameType) -> None:
        arguments = frame.f_locals["arguments"]
        is_engine = frame.f_back and frame.f_back.f_globals.get("__name__", "").startswith("lockgrad.")
        if len(arguments) == 1:
            self.state.observe_attribute(arguments[0], "__dict__")
        elif arguments and not is_engine:  # The engine's own such calls read nothing of the user's.
            self.state.observe_attribute(*arguments[:2])

    def _on_print(self, *, starts: bool) -> None:
        # Only for the length of `print`, so that a debugger can still write to the terminal.
        if starts:
            self._stdout, self._printed_before, sys.stdout = sys.stdout, self.printed.tell(), self.printed
            return
        sys.stdout = self._stdout
        if self.printed.tell() == self._printed_before:
            self.state.note_unrepeatable("prints to a file; return the values, and print them outside")
        elif self._has_shown_tensor:
            self.state.note_unrepeatable(
                "prints a tensor, which has no numbers yet; return it, and print that"
            )

    def _on_builtin(self, function: Any) -> None:
        owner, name = function.__self__, function.__name__
        module = function.__module__ or getattr(owner, "__module__", None)
        is_own_buffer = isinstance(owner, io.StringIO | io.BytesIO) and id(owner) not in self.state.reached
        is_file = isinstance(owner, io.IOBase) and not is_own_buffer
        if name in ("urandom", "getrandom"):
            self.state.note_unrepeatable("draws from an unseeded generator; use `lockgrad.rand` or `randn`")
        elif is_file or function is input or (module in _SYSTEM_MODULES and name not in _HARMLESS):
            advice = "do that outside, and pass the result as an argument"
            self.state.note_unrepeatable(f"uses the clock, a file or the system, through `{name}`; {advice}")
