import math

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs.checkpoints import Checkpoints, stored_tensors, verify, write_tensors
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


ARRAYS = {
    "flags": np.array([True, False, True]),
    "bytes": np.arange(5, dtype=np.uint8),
    'é "quoted".weight': np.arange(35, dtype=np.float32).reshape(7, 5),
    "transposed": np.arange(6, dtype=np.float64).reshape(2, 3).T,
    "count": np.array(7, np.int64),
    "half": np.arange(3, dtype=np.float16),
    "ids": np.arange(3, dtype=np.int32),
    "no rows": np.empty((0, 3), np.float32),
    "no columns": np.empty((3, 0), np.float32),
}


def assert_same(found):
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def read_lazily(path):
    return {name: tensor[()] for name, tensor in stored_tensors(path).items()}


@pytest.mark.parametrize("read", [load_file, read_lazily])
def test_what_is_written_reads_back(tmp_path, read):
    write_tensors(tmp_path / "file", ARRAYS, {"note": "é"})
    assert_same(read(tmp_path / "file"))


def test_the_bytes_depend_neither_on_the_blocks_nor_on_the_order(tmp_path, monkeypatch):
    write_tensors(tmp_path / "whole", ARRAYS)
    monkeypatch.setattr("lockgrad_cli.runs.checkpoints.BLOCK_BYTES", 40)
    write_tensors(tmp_path / "streamed", dict(reversed(stored_tensors(tmp_path / "whole").items())))
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_tensor_is_asked_for_a_block_of_rows_at_a_time(tmp_path, monkeypatch):
    asked = []

    class Shards:
        shape, dtype = (5, 4), np.dtype(np.float32)

        def __getitem__(self, rows):
            asked.append((rows.start, rows.stop))
            return np.ones(self.shape, self.dtype)[rows]

    monkeypatch.setattr("lockgrad_cli.runs.checkpoints.BLOCK_BYTES", 32)
    write_tensors(tmp_path / "file", {"table": Shards()})
    assert asked == [(0, 2), (2, 4), (4, 5)]


@pytest.mark.parametrize("rows", [slice(2, 5), slice(0, 7), slice(3, 3), slice(7, 7), slice(5, 99), ()])
def test_a_range_of_rows_is_read_alone(tmp_path, rows):
    name = 'é "quoted".weight'
    write_tensors(tmp_path / "file", ARRAYS)
    np.testing.assert_array_equal(
        stored_tensors(tmp_path / "file")[name][rows], ARRAYS[name][rows], strict=True
    )


def test_weights_with_a_flipped_bit_are_refused(tmp_path):
    path = tmp_path / "file"
    write_tensors(path, ARRAYS)
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="does not match its checksum"):
        verify(path, required=False)


def test_weights_that_another_tool_saved_need_no_checksum(tmp_path):
    save_file({"weight": np.ones(3, np.float32)}, tmp_path / "file")
    verify(tmp_path / "file", required=False)
    assert read_lazily(tmp_path / "file")["weight"].tolist() == [1, 1, 1]


def test_what_numpy_cannot_hold_is_refused_by_name(tmp_path):
    path = tmp_path / "file"
    header = b'{"weight":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[0,2]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(InputError, match="holds `weight` as F8_E5M2"):
        stored_tensors(path)
    path.write_bytes(b"PK some other kind of file")
    with pytest.raises(InputError, match="is not a safetensors file"):
        stored_tensors(path)
