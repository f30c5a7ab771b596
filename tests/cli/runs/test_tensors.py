import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lockgrad_cli.errors import InputError
from lockgrad_cli.runs import tensors
from lockgrad_cli.runs.tensors import read_tensors, stored_tensors, write_tensors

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


@pytest.mark.parametrize("read", [load_file, read_tensors])
def test_what_is_written_reads_back(tmp_path, read):
    write_tensors(tmp_path / "file", ARRAYS, {"note": "é"})
    assert_same(read(tmp_path / "file"))


def test_the_bytes_depend_neither_on_the_blocks_nor_on_the_order(tmp_path, monkeypatch):
    write_tensors(tmp_path / "whole", ARRAYS)
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 40)
    write_tensors(tmp_path / "streamed", dict(reversed(stored_tensors(tmp_path / "whole").items())))
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_tensor_is_asked_for_a_block_of_rows_at_a_time(tmp_path, monkeypatch):
    asked = []

    class Shards:
        shape, dtype = (5, 4), np.dtype(np.float32)

        def __getitem__(self, rows):
            asked.append((rows.start, rows.stop))
            return np.ones(self.shape, self.dtype)[rows]

    monkeypatch.setattr(tensors, "BLOCK_BYTES", 32)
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
        read_tensors(path)


def test_weights_that_another_tool_saved_need_no_checksum(tmp_path):
    save_file({"weight": np.ones(3, np.float32)}, tmp_path / "file")
    assert read_tensors(tmp_path / "file")["weight"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("read", [stored_tensors, read_tensors])
def test_what_numpy_cannot_hold_is_refused_by_name(tmp_path, read):
    path = tmp_path / "file"
    header = b'{"weight":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(InputError, match="holds `weight` as BF16"):
        read(path)
    path.write_bytes(b"PK some other kind of file")
    with pytest.raises(InputError, match="is not a safetensors file"):
        read(path)
