import numpy as np
import pytest

from lockgrad_cli.data.source import divide_rows
from lockgrad_cli.errors import InputError


def test_a_share_is_seeded_and_takes_each_row_once():
    training, held_out = divide_rows(103, 0.1, seed=4)
    assert len(held_out) == 10
    assert sorted([*training, *held_out]) == list(range(103))
    assert np.all(np.diff(training) > 0)
    assert held_out.tolist() == divide_rows(103, 0.1, seed=4)[1].tolist()
    assert held_out.tolist() != divide_rows(103, 0.1, seed=5)[1].tolist()


@pytest.mark.parametrize(("share", "sizes"), [(0.001, [4, 1]), (0.999, [1, 4])])
def test_a_share_leaves_a_row_on_each_side(share, sizes):
    assert [len(rows) for rows in divide_rows(5, share, seed=0)] == sizes


def test_one_row_cannot_be_shared():
    with pytest.raises(InputError, match="cannot take a share of 1 row"):
        divide_rows(1, 0.5, seed=0)
