"""Running a function on real MPI ranks."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from lockgrad_cli.distributed.process_group import SHARED_MEMORY_ONLY, init_process_group
from tests.ranks import PATIENCE_SECONDS, started


def on_ranks(count, function, *arguments):
    """What `function(communicator, *arguments)` gives on each rank."""
    launcher = Path(sys.executable).with_name("mpiexec.gforker")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "call.pickle")
        path.write_bytes(pickle.dumps((function, arguments)))
        command = [launcher, "-n", count, sys.executable, "-m", "mpi4py", "-m", __name__, path]
        with started(*command, cwd=Path(__file__).parents[3], env=os.environ | SHARED_MEMORY_ONLY) as process:
            said = process.communicate(timeout=3 * PATIENCE_SECONDS)
        if process.returncode:
            raise subprocess.SubprocessError("".join(said))
        return pickle.loads(path.read_bytes())


def _serve(path):
    communicator = init_process_group().communicator
    function, arguments = pickle.loads(path.read_bytes())
    if results := communicator.gather(function(communicator, *arguments)):
        path.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
