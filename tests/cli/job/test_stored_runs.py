import json
import shutil
from pathlib import Path

import pytest

from lockgrad_cli.runs import FORMAT
from tests.jobs import log_of, sets, trainer

STORED = Path(__file__).parent / "stored_runs"


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(STORED / f"format_{request.param}", tmp_path / "moved")


def test_a_stored_run_opens(stored):
    assert "pottery done: 6 steps" in trainer("show", stored / "run")
    assert "nothing to add" in trainer("resume", stored / "run")
    trainer("predict", stored / "run", stored / "data.csv", "--out", stored / "kinds.csv")
    _, *rows = (stored / "kinds.csv").read_text().splitlines()
    assert len(rows) == 30
    assert {row.split(",")[0] for row in rows} <= {"cup", "jug", "pot"}


@pytest.mark.parametrize("mode", ["graph", "static"])
def test_a_stored_run_goes_on_as_it_would_have_under_its_own_release(stored, mode):
    output = trainer("resume", stored / "run", *sets("train.steps=16", f"mode={mode}"))
    assert "from step 6" in output
    expected = map(json.loads, (stored / "sixteen_steps.jsonl").read_text().splitlines())
    assert log_of(stored / "run") == [pytest.approx(line, rel=1e-4) for line in expected]
