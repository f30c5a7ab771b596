"""NVIDIA's own compiler takes every kernel. That needs no GPU."""

from pathlib import Path

import pytest

from lockgrad.backends.cuda import nvrtc
from lockgrad.backends.cuda.codegen import MOVE, module_text
from lockgrad.core.errors import DeviceError
from lockgrad_cli.job.examples import examples
from tests.jobs import trainer, training_of

pytest.importorskip("cuda.bindings")

REFERENCE_JOBS = sorted(Path(__file__).parents[3].glob("reference/*/*/job.yaml"))


@pytest.fixture(scope="module")
def kernels():
    """Of the train steps and the validations, each once."""
    found = {MOVE.name: MOVE}
    for job in [*examples().values(), *REFERENCE_JOBS]:
        for step, example in training_of(job, "device=cuda", "mode=static").shapes():
            found |= {source.name: source for source in step.backend(**example).schedule.sources}
    return found


@pytest.mark.slow
def test_every_kernel_of_every_example_and_reference_case_compiles(kernels):
    assert len(REFERENCE_JOBS) == 91
    for architecture in (80, 90):
        code = nvrtc.machine_code(module_text(kernels.values()), architecture)
        assert code.startswith(b"\x7fELF")
        assert all(name.encode() in code for name in kernels)


def test_the_emitted_file_stands_alone(tmp_path):
    trainer("check", examples()["embedding"], "--set", "device=cuda", "--emit", tmp_path)
    text = (tmp_path / "step.cu").read_text()
    assert "#include" not in text
    assert nvrtc.machine_code(text, 80).startswith(b"\x7fELF")


def test_a_failure_carries_the_compilers_own_words():
    with pytest.raises(DeviceError, match='identifier "nothing" is undefined'):
        nvrtc.machine_code("__global__ void kernel() { nothing; }", 80)
