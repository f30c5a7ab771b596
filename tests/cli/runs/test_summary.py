import json
import math

import pytest

from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.summary import Summary, read_summary, write_summary


@pytest.fixture
def path(tmp_path):
    return tmp_path / "summary.json"


def test_a_summary_reads_back(path):
    summary = Summary(name="é", status="done", steps=3, final={"loss": 0.1}, data_fingerprint="ab")
    write_summary(path, summary)
    assert read_summary(path) == summary
    assert json.loads(path.read_text())["format"] == 2


def test_a_loss_that_is_not_finite_is_null(path):
    write_summary(path, Summary(name="run", final={"loss": math.nan}))
    assert json.loads(path.read_text())["final"] == {"loss": None}


def test_keys_of_a_later_release_are_ignored(path):
    path.write_text('{"format": 1, "steps": 4, "new": true}')
    assert read_summary(path).steps == 4


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"format": 3}', "has format 3.*upgrade lockgrad"),
        ('{"form', "is damaged"),
        ("[" * 100_000, "is damaged"),
        ('{"accuracy": 1}', "not the summary of a lockgrad run"),
        ('{"format": 1, "status": "odd"}', "is damaged"),
        ('{"format": 1, "final": {"loss": "low"}}', "is damaged"),
        ('{"format": 1, "started": "noon"}', "is damaged"),
    ],
    ids=lambda text: text[:40],
)
def test_what_is_no_summary_is_refused(path, text, problem):
    path.write_text(text)
    with pytest.raises(InputError, match=problem):
        read_summary(path)
