"""The layout of the tables that drive native code, in 64-bit words.

A step is a list of phases, and a phase a list of tasks that may run at once:

    step:  task count, task, task, ..., task count, task, ..., 0
    task:  call, call, ..., 0

The code does not depend on the number of threads. Only these tables do.
"""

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
FIRST_MOVING = 2  # then comes a column for each input and each output

# The control block.
FAULT_CALL = 0  # the address of the call that found a bad id, or zero
FAULT_VALUE = 1
PROFILING = 2
CONTROL_LENGTH = 8

# A worker's mailbox. The leader offers it a task, which goes to whichever of the two takes it first.
MAIL_STATE = 0
MAIL_TASK = 1
MAIL_BASES = 2
MAIL_AWAKE = 3  # set while a program runs, so that the worker stays in native code
MAILBOX_LENGTH = 16  # two cache lines, as CPUs fetch them in pairs
IDLE, OFFERED, TAKEN = range(3)
