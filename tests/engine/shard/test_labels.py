"""Every operation keeps its values when its operands are split."""

import functools

import pytest

from lockgrad.shard import Partition
from tests.engine.core.arithmetic import assert_like_numpy
from tests.engine.shard.world import on_ranks
from tests.modes import run
from tests.systems import needs_ranks


def check_split(communicator, names):
    for name in names:
        partition = Partition("data", communicator.size, tensors={}, optimizers=[])
        partition.join(communicator)
        assert_like_numpy(functools.partial(run, mode="graph", partition=partition), name, name)
    return names


@needs_ranks
@pytest.mark.slow
def test_every_operation_gives_numpys_values_on_two_ranks():
    names = ["uint8", "int64", "float32"]
    assert on_ranks(2, check_split, names) == [names, names]
