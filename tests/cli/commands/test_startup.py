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


def test_a_plain_run_imports_no_library_that_only_other_jobs_need(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "data: {type: synthetic, fields: {x: {shape: [4, 2]}}}\n"
        "network: {layers: [{type: linear, out: 1}]}\nloss: mean\ntrain: {steps: 1}\nmode: eager\n"
    )
    script = (
        "import sys; from lockgrad_cli.commands import main; main(standalone_mode=False); print(*sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, "run", "job.yaml"], cwd=tmp_path, text=True
    )
    loaded = set(output.splitlines()[-1].split())
    heavy = {
        "PIL",
        "jinja2",
        "matplotlib",
        "mpi4py",
        "onnx",
        "openpyxl",
        "optuna",
        "pyarrow",
        "rich",
        "sklearn",
    }
    assert "numpy" in loaded
    assert not loaded & {*heavy, "tensorboardX", "lockgrad.shard", "lockgrad.backends.cuda"}
