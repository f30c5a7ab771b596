import runpy
import sys

import pytest

from lockgrad_cli.distributed import process_group
from tests.jobs import refusal, run, summary_of, trainer, write_job
from tests.ranks import on
from tests.systems import needs_ranks

pytestmark = needs_ranks


@pytest.fixture(params=["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"])
def under_pmix(request, monkeypatch):
    """As one of two tasks that `srun --mpi=pmix` or Open MPI's `mpiexec` started."""
    monkeypatch.setenv("PMIX_RANK", "0")
    monkeypatch.setenv(request.param, "2")


def test_one_device_runs_under_a_launcher_that_the_wheel_cannot_join(under_pmix, tmp_path):
    assert summary_of(run(write_job(tmp_path)))["status"] == "done"


def test_several_devices_get_the_advice(under_pmix, tmp_path):
    message = " ".join(refusal(write_job(tmp_path), on(2)).split())
    assert "PMIx" in message
    assert "srun --mpi=pmi2" in message


def test_compare_asks_to_be_run_without_the_launcher(under_pmix, tmp_path):
    assert "starts its own ranks" in trainer("compare", "graph", on(2), write_job(tmp_path), exit_code=2)


def test_a_clusters_own_mpi_joins_a_pmix_job(under_pmix, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    assert process_group.launched_ranks() == 2


def test_a_launcher_within_a_pmix_task_has_the_last_word(under_pmix, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "3")
    assert process_group.launched_ranks() == 3


@pytest.mark.parametrize(("platform", "module"), [("linux", "ucx"), ("darwin", None)])
def test_ucx_is_chosen_only_where_the_wheel_has_it(monkeypatch, platform, module):
    monkeypatch.setattr(sys, "platform", platform)
    assert runpy.run_path(process_group.__file__)["SHARED_MEMORY_ONLY"].get("MPIR_CVAR_CH4_NETMOD") == module
