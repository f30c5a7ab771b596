"""The layout of the tables that drive native code, in 64-bit words.

A step is a list of phases, and a phase a list of tasks that may run at once:

    step:  phase, phase, ..., 0
    phase: thread count, task count, scan, body, task, task, ...
    task:  call, call, ..., 0

Each thread starts with the task of its own number. Any further ones go to whichever thread is free first.

A phase may belong to a scan. Each task is then run for all of the iterations, with no barrier between them.
If the iterations need barriers, the phase has no tasks but a body: a list of phases, like a step.

The code does not depend on the number of threads. Only these tables do.
"""

# A phase.
THREAD_COUNT = 0
TASK_COUNT = 1
SCAN = 2  # the address of a scan's record, or zero
BODY = 3  # the address of a list of phases, or zero
TASKS = 4

# A scan.
SCAN_LENGTH = 0
SCAN_GUARD = 1  # as a call's
CURSOR_COUNT = 3
CURSORS = 4

# A cursor, which points a column of the bases at the present row of a buffer.
CURSOR_COLUMN = 0
CURSOR_BUFFER = 1  # an address
CURSOR_START = 3  # in bytes, of the first iteration's row
CURSOR_STEP = 4
CURSOR_LENGTH = 5

# A call.
KERNEL = 0
LENGTH = 1  # of this record
FIRST_ROW = 2
END_ROW = 3
NANOSECONDS = 4  # summed over the steps, if they are profiled
ROWS_DONE = 5  # likewise
GUARD = 6  # the address of a byte; the call is skipped if it is zero
ARGUMENTS = 8  # an address each

# An address is two words: a column of the step's row of bases, and an offset in bytes from that base.
ABSOLUTE = 0  # the column that holds zero
CONTROL = 1  # the column that holds the address of the control block
SCRATCH = 2  # the column that each thread, in its copy of the row, points at its own scratch memory
FIRST_MOVING = 3  # then comes a column for each input, each output and each cursor

# The control block.
FAULT_CALL = 0  # the address of the call that found a bad id, or zero
FAULT_VALUE = 1
PROFILING = 2
COLUMN_COUNT = 3  # in a row of bases
FIRST_SCRATCH = 4  # the address of thread 0's
SCRATCH_SIZE = 5
NEXT_TASK = 16  # the first that no thread has taken; apart from the words that every call reads
CONTROL_LENGTH = 24

# A worker's mailbox. The leader offers it a turn in a phase, which goes to whichever takes it first.
MAIL_STATE = 0
MAIL_PHASE = 1
MAIL_BASES = 2
MAIL_THREAD = 3  # the thread number under which the turn is run
MAIL_AWAKE = 4  # set while a program runs, so that the worker stays in native code
MAILBOX_LENGTH = 16  # two cache lines, as CPUs fetch them in pairs
IDLE, OFFERED, TAKEN = range(3)
