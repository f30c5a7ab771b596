import contextlib
import json

import numpy as np
import pytest

from lockgrad_cli.errors import TrainerError
from lockgrad_cli.runs import metrics
from lockgrad_cli.runs.metrics import MetricsWriter, format_lines, last_lines
from tests.cli.runs.samples import log_steps, room_for, sample_run


def strict_lines(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


@pytest.mark.parametrize(("floats", "bits"), [(np.float32, np.uint32), (np.float64, np.uint64)])
def test_every_finite_number_reads_back_exactly(floats, bits):
    values = np.random.default_rng(0).integers(0, np.iinfo(bits).max, 5000, bits).view(floats)
    values = np.append(values[np.isfinite(values)], floats([0, 1, 1e20]))
    lines = strict_lines(format_lines({"step": np.arange(len(values)), "loss": values}))
    assert [line["loss"] for line in lines] == values.tolist()


def test_what_is_not_finite_is_null():
    lines = strict_lines(format_lines({"step": [1, 2, 3], "loss": [np.nan, np.inf, -np.inf]}))
    assert lines == [{"step": step, "loss": None} for step in (1, 2, 3)]


def test_numbers_make_one_line_and_empty_columns_none():
    assert format_lines({"step": 5, "val_loss": 0.5}) == b'{"step": 5, "val_loss": 0.5}\n'
    assert format_lines({"step": [], "loss": []}) == b""


def test_lines_can_be_read_as_soon_as_they_are_written(tmp_path):
    with contextlib.closing(MetricsWriter(tmp_path / "log")) as writer:
        log_steps(writer, 1, 2)
        assert strict_lines((tmp_path / "log").read_bytes())[1] == {
            "step": 2,
            "epoch": 1,
            "lr": 0.01,
            "loss": 0.5,
        }


@pytest.mark.parametrize("block", [7, 200, 1 << 16])
@pytest.mark.parametrize("tail", [b"", b'{"step": 41, "ep', b'{"step": 3}', b"\0" * 500, b"\0\0\n\n"])
def test_a_resume_cuts_the_log_back_to_its_step(tmp_path, monkeypatch, block, tail):
    monkeypatch.setattr(metrics, "_BLOCK_BYTES", block)
    path = sample_run(tmp_path / "run", steps=40).metrics_path
    whole = path.read_bytes()
    for step in (0, 1, 17, 20, 40):
        path.write_bytes(whole + tail)
        MetricsWriter(path, after_step=step).close()
        assert strict_lines(path.read_bytes()) == [
            line for line in strict_lines(whole) if line["step"] <= step
        ]


@pytest.mark.parametrize("block", [7, 200, 1 << 16])
def test_reading_backwards_skips_a_torn_last_line(tmp_path, monkeypatch, block):
    monkeypatch.setattr(metrics, "_BLOCK_BYTES", block)
    path = sample_run(tmp_path / "run", steps=40).metrics_path
    whole = path.read_bytes()
    path.write_bytes(whole + b'{"step": 41, "ep')
    assert list(last_lines(path)) == strict_lines(whole)[::-1]


def test_a_validation_that_came_after_the_checkpoint_is_cut_too(tmp_path):
    path = sample_run(tmp_path / "run", steps=40).metrics_path
    MetricsWriter(path, after_step=20, validated=False).close()
    lines = strict_lines(path.read_bytes())
    assert lines[-1]["step"] == 20
    assert [line["step"] for line in lines if "val_loss" in line] == [10]


def test_a_full_disk_leaves_whole_lines(tmp_path):
    with contextlib.closing(MetricsWriter(tmp_path / "log")) as writer:
        log_steps(writer, 1, 1)
        with pytest.raises(TrainerError, match="cannot write"), room_for(130):
            log_steps(writer, 2, 9)
    assert [line["step"] for line in strict_lines((tmp_path / "log").read_bytes())] == [1, 2]
