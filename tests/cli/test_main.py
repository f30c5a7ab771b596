import subprocess
import sys

from tests.jobs import write_job


def test_the_package_runs_as_the_trainer_command(tmp_path):
    command = [sys.executable, "-m", "lockgrad_cli", "sweep", write_job(tmp_path), "--seeds", "2"]
    subprocess.run([*command, "--out", tmp_path / "sweep"], check=True)
    assert len(list(tmp_path.glob("sweep/*/model.safetensors"))) == 2
