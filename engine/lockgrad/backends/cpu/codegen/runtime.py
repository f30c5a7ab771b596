"""The native code that walks the call tables, and the workers' loop.

The leader offers each worker a turn in a phase, and takes the first turn itself. Any turn that its
worker has not taken by then, it runs too. So a worker that is asleep, or that has lost its core
to another process, costs nothing but its help.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from lockgrad import system
from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.codegen.builder import Function, Integer, Value, Variable
from lockgrad.backends.cpu.codegen.function import address_in
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.target import Target
from lockgrad.ir.dtypes import BOOL, FLOAT64, INT32, INT64

# A waiting thread spins, then yields, then naps. Spinning alone is ruinous when cores are shared.
_SPINS, _YIELDS, _NAPS = 200, 2000, 100
_NAP_MICROSECONDS = 50


def system_functions(target: Target) -> tuple[str, ...]:
    """The C functions that generated code calls, apart from mathematics."""
    if target.is_windows:  # LLVM calls `__chkstk` to touch each page of a large stack frame in turn.
        clock = "QueryPerformanceCounter", "QueryPerformanceFrequency"
        return "memcpy", "memset", *clock, "SwitchToThread", "Sleep", "__chkstk"
    return "memcpy", "memset", "clock_gettime", "sched_yield", "usleep"


def runtime_functions(target: Target) -> list[Function]:
    return [_run_task(target), _run_turn(), _run_phases(target), _run_steps(target), _serve(target)]


def _with_words(name: str, *parameters: str) -> tuple[Function, list[Value]]:
    function = Function(name, [f"i64 %{each}" for each in parameters])
    return function, [Value(function, f"%{each}", INT64) for each in parameters]


def _run_task(target: Target) -> Function:
    function, (task, bases_address) = _with_words("run_task", "task", "bases")
    bases, cursor = Pointer.at(bases_address), Variable(task)
    control = Pointer.at(bases[table.CONTROL])
    profiling = control[table.PROFILING] != 0
    with function.forever() as done:
        call = Pointer.at(cursor.get())
        kernel = call[table.KERNEL]
        function.go_on_if((kernel != 0) & ((control + table.FAULT_CALL).load_shared() == 0), done)
        with function.when(Pointer.at(address_in(call + table.GUARD, bases), BOOL).load()):
            with function.when(profiling):
                call[table.NANOSECONDS] -= _now(function, target)
            function.emit(f"call void {Pointer.at(kernel).text}(ptr {call.text}, ptr {bases.text})")
            with function.when(profiling):
                call[table.NANOSECONDS] += _now(function, target)
                call[table.ROWS_DONE] += call[table.END_ROW] - call[table.FIRST_ROW]
        cursor.set(cursor.get() + call[table.LENGTH] * 8)
    return function


def _run_turn() -> Function:
    """One thread's turn in a phase: its own task, and then any that are left."""
    function, (phase_address, thread, shared_bases) = _with_words("run_turn", "phase", "thread", "bases")
    phase, control = Pointer.at(phase_address), Pointer.at(Pointer.at(shared_bases)[table.CONTROL])
    columns = control[table.COLUMN_COUNT]
    bases = Pointer(function, function.named(f"alloca i64, {columns}"), INT64)
    for column in function.loop(0, columns):
        bases[column] = Pointer.at(shared_bases)[column]
    bases[table.SCRATCH] = control[table.FIRST_SCRATCH] + thread * control[table.SCRATCH_SIZE]
    task = Variable(thread)
    with function.forever() as done:
        calls, scan = phase[task.get() + table.TASKS], phase[table.SCAN]
        with function.when(scan == 0):
            function.emit(f"call void @run_task({calls}, {bases.address})")
        with function.when(scan != 0), _each_iteration(Pointer.at(scan), bases):
            function.emit(f"call void @run_task({calls}, {bases.address})")
        function.go_on_if(phase[table.TASK_COUNT] > phase[table.THREAD_COUNT], done)
        task.set((control + table.NEXT_TASK).take_number())
        function.go_on_if(task.get() < phase[table.TASK_COUNT], done)
    return function


def _call_turn(phase: Value, thread: Integer, bases: Value) -> None:
    phase.function.emit(f"call void @run_turn({phase}, {phase.function.number(thread)}, {bases})")


@contextmanager
def _each_iteration(scan: Pointer, bases: Pointer) -> Iterator[None]:
    """Repeat a block for each row of a scan that is not in a skipped branch, with its cursors at that row."""
    function = scan.function
    with function.when(Pointer.at(address_in(scan + table.SCAN_GUARD, bases), BOOL).load()):
        for iteration in function.loop(0, scan[table.SCAN_LENGTH]):
            for number in function.loop(0, scan[table.CURSOR_COUNT]):
                cursor = scan + (number * table.CURSOR_LENGTH + table.CURSORS)
                row = cursor[table.CURSOR_START] + iteration * cursor[table.CURSOR_STEP]
                bases[cursor[table.CURSOR_COLUMN]] = address_in(cursor + table.CURSOR_BUFFER, bases) + row
            yield


def _run_steps(target: Target) -> Function:
    """The leader's loop over steps."""
    function, words = _with_words("run_steps", "phases", "rows", "width", "count", "mailboxes")
    phases, rows, width, count, mailboxes = words
    with _flushing_denormals(function, target):
        for step in function.loop(0, count):
            bases = rows + width * step * 8
            (Pointer.at(bases) + width).prefetch()
            function.emit(f"call void @run_phases({phases}, {bases}, {mailboxes})")
    return function


def _run_phases(target: Target) -> Function:
    """The leader's loop over a list of phases. Without mailboxes, it runs every task itself."""
    function, (phases, bases, mailboxes) = _with_words("run_phases", "phases", "bases", "mailboxes")
    cursor = Variable(phases)
    with function.forever() as done:
        phase = Pointer.at(cursor.get())
        threads, tasks = phase[table.THREAD_COUNT], phase[table.TASK_COUNT]
        function.go_on_if(threads != 0, done)
        cursor.set((phase + (tasks + table.TASKS)).address)
        with function.when(tasks == 0), _each_iteration(Pointer.at(phase[table.SCAN]), Pointer.at(bases)):
            function.emit(f"call void @run_phases({phase[table.BODY]}, {bases}, {mailboxes})")
        with function.when(tasks > threads):
            Pointer.at(Pointer.at(bases)[table.CONTROL])[table.NEXT_TASK] = threads
        with function.when((tasks != 0) & (mailboxes != 0)):
            _run_phase(function, target, phase, bases, Pointer.at(mailboxes))
        with function.when((tasks != 0) & (mailboxes == 0)):
            for thread in function.loop(0, threads):
                _call_turn(phase.address, thread, bases)
    return function


def _run_phase(function: Function, target: Target, phase: Pointer, bases: Value, mailboxes: Pointer) -> None:
    def each_worker() -> Iterator[tuple[Pointer, Integer]]:
        for thread in function.loop(1, phase[table.THREAD_COUNT]):
            yield mailboxes + thread * table.MAILBOX_LENGTH, thread

    for mailbox, thread in each_worker():
        mailbox[table.MAIL_PHASE], mailbox[table.MAIL_BASES] = phase.address, bases
        mailbox[table.MAIL_THREAD] = thread
        (mailbox + table.MAIL_STATE).store_shared(table.OFFERED)
    _call_turn(phase.address, 0, bases)
    for mailbox, _ in each_worker():
        _take_offer(function, mailbox)
    for mailbox, _ in each_worker():
        waited = Variable(function.number(0))
        with function.forever() as done:
            function.go_on_if((mailbox + table.MAIL_STATE).load_shared() != table.IDLE, done)
            _wait(function, target, waited)


def _take_offer(function: Function, mailbox: Pointer) -> Value:
    """Run the turn in the mailbox if nobody has taken it yet. Gives whether there was one."""
    state = mailbox + table.MAIL_STATE
    offered = state.load_shared() == table.OFFERED
    with function.when(offered), function.when(state.exchange_if(table.OFFERED, table.TAKEN)):
        _call_turn(mailbox[table.MAIL_PHASE], mailbox[table.MAIL_THREAD], mailbox[table.MAIL_BASES])
        state.store_shared(table.IDLE)
    return offered  # type: ignore[no-any-return]


def _serve(target: Target) -> Function:
    """A worker's loop. Once no program has run for a while it returns to Python, which can truly sleep."""
    function, (address,) = _with_words("serve", "mailbox")
    mailbox, waited = Pointer.at(address), Variable(function.number(0))
    with _flushing_denormals(function, target), function.forever() as done:
        with function.when(_take_offer(function, mailbox)):
            waited.set(0)
        is_awake = (mailbox + table.MAIL_AWAKE).load_shared() != 0
        function.go_on_if(is_awake | (waited.get() < _SPINS + _YIELDS + _NAPS), done)
        _wait(function, target, waited)
    return function


def _wait(function: Function, target: Target, waited: Variable) -> None:
    waits = waited.get()
    waited.set(waits + 1)
    with function.when(waits < _SPINS):
        function.call_void(*(("llvm.x86.sse2.pause",) if target.is_x86 else ("llvm.aarch64.isb", ["i32 15"])))
    with function.when((waits >= _SPINS) & (waits < _SPINS + _YIELDS)):
        function.call("SwitchToThread" if target.is_windows else "sched_yield", [], INT32)
    with function.when(waits >= _SPINS + _YIELDS):
        if target.is_windows:  # Any longer sleep lasts until the timer's next tick, up to 15.6 ms away.
            function.call_void("Sleep", ["i32 0"])
        else:
            function.call("usleep", [f"i32 {_NAP_MICROSECONDS}"], INT32)


def _now(function: Function, target: Target) -> Value:
    """A steady clock's time, in nanoseconds."""
    moment = Pointer.on_stack(function, 2, INT64)
    if target.is_windows:
        function.call("QueryPerformanceCounter", [f"ptr {moment.text}"], INT32)
        function.call("QueryPerformanceFrequency", [f"ptr {(moment + 1).text}"], INT32)
        seconds: Value = moment[0].astype(FLOAT64) / moment[1].astype(FLOAT64)
        return (seconds * 1e9).astype(INT64)
    function.call("clock_gettime", [f"i32 {system.STEADY_CLOCK}", f"ptr {moment.text}"], INT32)
    return moment[0] * 10**9 + moment[1]


@contextmanager
def _flushing_denormals(function: Function, target: Target) -> Iterator[None]:
    """Flush denormals to zero in a block: they are slow, and decaying optimizer state is full of them."""
    if not target.is_x86:
        before = function.call("llvm.aarch64.get.fpcr", [], INT64)
        function.call_void("llvm.aarch64.set.fpcr", [before | 1 << 24])
        yield
        function.call_void("llvm.aarch64.set.fpcr", [before])
        return
    saved, flushing = (Pointer.on_stack(function, 1, INT32) for _ in range(2))
    function.call_void("llvm.x86.sse.stmxcsr", [f"ptr {saved.text}"])
    flushing.store(saved.load() | 0x8040)
    function.call_void("llvm.x86.sse.ldmxcsr", [f"ptr {flushing.text}"])
    yield
    function.call_void("llvm.x86.sse.ldmxcsr", [f"ptr {saved.text}"])
