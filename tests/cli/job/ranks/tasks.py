"""What the tests ask ranks to do. A rank imports this file."""

import os
import signal
import time


def introduce(member):
    member.observer.note(f"rank {member.team.rank} of {member.team.size}")
    return member.team.gathered(os.getpid())


def wait_for_a_signal(member):
    while member.interrupt.signal_number is None:
        time.sleep(0.01)
    return member.team.gathered(member.interrupt.signal_number)


def fail(member, failing, error):
    """The failing ranks raise the error, or die if there is none. The others wait for them."""
    if member.team.rank in failing:
        if error is None:
            signal.raise_signal(signal.SIGKILL)
        raise error
    member.team.gathered(None)
