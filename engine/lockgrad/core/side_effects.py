"""What traced Python code did besides tensor ops. A compiled step repeats it, or refuses it."""

import builtins
import gc
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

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


@contextmanager
def refusing_side_effects(function: Callable[..., Any]) -> Iterator[None]:
    """Trace a model inside this block for a `Step`, which repeats only tensor ops and no Python writes."""
    assert context.trace is not None
    with SideEffects(function).recording(context.trace) as effects:
        yield
    sys.stdout.write(effects.printed.getvalue())
    for slot, value in effects.writes.items():
        was_set = slot.value is not MISSING and slot.value is not None
        if was_set and isinstance(value, IMMUTABLE) and not slot.label.startswith("`self.training`"):
            raise _changing_state(slot)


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
        advice = "fill it outside, with values that the step returns"
        return _refusal(slot.where, f"changes the list {slot.label}; {advice}")
    return _refusal(slot.where, f"sets {slot.label}; keep it in an `nn.Buffer`, and `assign` to that")


def _refusal(where: str, action: str) -> TraceError:
    return TraceError(f"{where}: a compiled step runs this Python only once, and it {action}")


def _visible(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """A Python wrapper around a builtin, since a profile hook cannot see a builtin's arguments."""

    def stand_in(*arguments: Any) -> Any:
        wants_locals = builtin.__name__ == "vars" and not arguments
        return sys._getframe(1).f_locals if wants_locals else builtin(*arguments)

    return stand_in


_REFLECTIVE = {builtin.__name__: _visible(builtin) for builtin in (getattr, hasattr, setattr, vars)}


class SideEffects:
    """Watches a function while it is traced, by a profile hook, and then holds what it did in Python."""

    def __init__(self, function: Any, arguments: Iterable[object] = ()) -> None:
        code = getattr(getattr(function, "forward", function), "__code__", None)
        where = f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)
        self.state = PythonState([function, *arguments], where)
        self.writes: dict[Slot, Any] = {}
        self.printed = io.StringIO()
        self.initializes = False
        """Whether it filled an empty slot with a new object, as a lazy layer does. The next run will not."""
        self._unobserved: FrameType | None = None
        self._stdout, self._printed_before = sys.stdout, 0
        self._has_shown_tensor = False

    @contextmanager
    def recording(self, trace: Trace) -> Iterator[Self]:
        """Trace the function inside this block. If it fails or is refused, what it stored is put back."""
        try:
            with changed(context, python_state=self.state), self._profiling():
                yield self
            self.writes = self.state.writes()
            self.initializes = any(map(self._is_initialized, self.writes))
            self._refuse_unrepeatable(trace)
        except BaseException:
            sys.stdout.write(self.printed.getvalue())
            for slot in self.state.writes():
                assert slot.write is not None
                slot.write(slot.value)
            raise
        if not self.initializes:
            trace.temporaries |= self.state.new_tensors

    def _is_initialized(self, slot: Slot) -> bool:
        value = self.writes[slot]
        is_new_object = not isinstance(value, IMMUTABLE) and id(value) not in self.state.reached
        was_empty = slot.value is MISSING or slot.value is None
        return was_empty and is_new_object and not any(each.traced for each in tensors_in(value))

    def _refuse_unrepeatable(self, trace: Trace) -> None:
        for slot, value in self.writes.items():
            if _changes_at_each_call(slot, value, trace):
                raise _changing_state(slot)
        if not self.initializes and (found := [*self.state.unrepeatable, *self.state.other_changes()]):
            raise _refusal(*found[0])

    @contextmanager
    def _profiling(self) -> Iterator[None]:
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
