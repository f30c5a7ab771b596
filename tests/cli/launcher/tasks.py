"""What the tests ask ranks to do. A rank imports this file."""

import os
import signal
import time


def introduce(member):
    member.observer.note(f"rank {member.group.rank} of {member.group.size}")
    return member.group.all_gather(os.getpid())


def wait_for_a_signal(member):
    while member.interrupt.signal_number is None:
        time.sleep(0.01)
    return member.group.all_gather(member.interrupt.signal_number)


def fail(member, failing, error):
    """The failing ranks raise the error, or die if there is none. The others wait for them."""
    if member.group.rank in failing:
        if error is None:
            signal.raise_signal(signal.SIGKILL)
        raise error
    member.group.all_gather(None)
