import math

import numpy as np
import pytest

from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs.checkpoints import Checkpoints
from lockgrad_cli.runs.tensors import write_tensors
from tests.cli.runs.samples import room_for


def save(checkpoints, step, keep=3, size=4):
    checkpoints.save(
        step, {"weight": np.full(size, step, np.float32)}, {"best": math.inf, "at": step}, keep=keep
    )


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    for step in (10, 20):
        save(checkpoints, step)
    return checkpoints


def test_a_run_without_checkpoints_has_no_latest(tmp_path):
    assert Checkpoints(tmp_path / "checkpoints").latest(pytest.fail) is None


def test_the_latest_has_its_step_state_and_tensors(checkpoints):
    latest = checkpoints.latest(pytest.fail)
    assert (latest.step, latest.state) == (20, {"best": math.inf, "at": 20})
    assert latest.tensors["weight"][()].tolist() == [20] * 4


def test_only_the_newest_are_kept(checkpoints):
    save(checkpoints, 2_000_000_000, keep=2)
    assert list(checkpoints.files()) == [2_000_000_000, 20]


def test_damage_to_any_byte_warns_and_gives_the_checkpoint_before(checkpoints):
    path = checkpoints.files()[20]
    whole = path.read_bytes()
    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position]):
            path.write_bytes(damaged)
            warnings = []
            assert checkpoints.latest(warnings.append).step == 10
            assert len(warnings) == 1 and f"{path} is damaged" in warnings[0]


def test_with_every_checkpoint_damaged_the_run_starts_over(checkpoints):
    for path in checkpoints.files().values():
        path.write_bytes(b"")
    warnings = []
    assert checkpoints.latest(warnings.append) is None
    assert "the start of the run" in warnings[-1]


def test_a_damaged_later_checkpoint_takes_no_place_of_a_good_one(checkpoints):
    checkpoints.files()[20].write_bytes(b"")
    save(checkpoints, 15, keep=2)
    assert list(checkpoints.files()) == [15, 10]


def test_a_write_that_finds_no_room_leaves_the_previous_checkpoint(checkpoints):
    with pytest.raises(TrainerError, match="cannot write"), room_for(4096):
        save(checkpoints, 30, keep=1, size=10_000)
    assert checkpoints.latest(pytest.fail).step == 20
    assert len(list(checkpoints.path.iterdir())) == 2


def test_what_a_killed_write_left_is_ignored_and_then_removed(checkpoints):
    partial = checkpoints.path / ".step-000000025.safetensors.partial"
    partial.write_bytes(b"half")
    assert checkpoints.latest(pytest.fail).step == 20
    save(checkpoints, 30)
    assert not partial.exists()


def test_a_later_format_is_refused_and_not_passed_over(checkpoints):
    write_tensors(checkpoints.files()[20], {}, {"format": "3", "step": "20", "state": "{}"})
    with pytest.raises(InputError, match=r"has format 3.*upgrade lockgrad"):
        checkpoints.latest(pytest.fail)
