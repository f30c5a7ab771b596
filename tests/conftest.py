import os

import pytest
from hypothesis import HealthCheck, settings

import lockgrad_cli.commands.startup  # noqa: F401 (tests compute as the command does)
from lockgrad.backends.cuda import require_gpu
from lockgrad.errors import DeviceError

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Gzipped bytes hold the time, and all workers must give a test the same name."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            require_gpu(0)
        except DeviceError as error:
            pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and waiting for the disk takes as long as a small run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_code_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCKGRAD_CACHE", str(tmp_path_factory.mktemp("code-cache")))
        yield
