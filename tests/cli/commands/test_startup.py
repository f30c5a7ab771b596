import os
import subprocess
import sys

SCRIPT = """
import os, sys

def report(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        print(os.environ.get("OPENBLAS_NUM_THREADS"), os.environ.get("MKL_NUM_THREADS"), flush=True)
        os._exit(0)

sys.addaudithook(report)
import lockgrad_cli.commands, numpy
"""


def test_the_command_limits_blas_before_numpy_loads_and_keeps_a_users_choice():
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=environment | {"MKL_NUM_THREADS": "3"}
    )
    assert output.split() == [b"1", b"3"]


def test_the_command_hides_its_imports_from_the_collector_and_leaves_that_running():
    script = "import gc, lockgrad_cli.commands; print(gc.isenabled(), gc.get_freeze_count() > 0)"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"True", b"True"]
