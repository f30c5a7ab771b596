"""NVIDIA's own compiler takes every kernel. That needs no GPU."""

from pathlib import Path

import numpy as np
import pytest

from lockgrad.backends.cuda import nvrtc
from lockgrad.backends.cuda.codegen import MOVE, module_text
from lockgrad.errors import DeviceError
from lockgrad_cli.init.examples import examples
from tests.engine.core.arithmetic import cases_for, operands
from tests.jobs import trainer, training_of
from tests.modes import as_step, named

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
    sources = list(kernels.values())
    # The text is the same for every GPU, so each of the two compiles half.
    for architecture, share in ((80, sources[::2]), (90, sources[1::2])):
        code = nvrtc.machine_code(module_text(share), architecture)
        assert code.startswith(b"\x7fELF")
        assert all(source.name.encode() in code for source in share)


def test_the_emitted_file_stands_alone(tmp_path):
    trainer("check", examples()["embedding"], "--set", "device=cuda", "--emit", tmp_path)
    text = (tmp_path / "step.cu").read_text()
    assert "#include" not in text
    assert nvrtc.machine_code(text, 80).startswith(b"\x7fELF")


def compiled_for_the_oldest_gpu(function, *arrays):
    sources = as_step(function, device="cuda").backend(**named(arrays)).schedule.sources
    return nvrtc.machine_code(module_text({each.name: each for each in sources}.values()), 75)


def test_the_oldest_gpu_is_sm_75():
    assert min(nvrtc.architectures()) == 75


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_sums_of_one_tensor_fit_in_shared_memory(dtype):
    def sums(x):
        return [(x * factor).sum(1) for factor in range(2, 52)]

    assert compiled_for_the_oldest_gpu(sums, np.ones((4, 2048), dtype)).startswith(b"\x7fELF")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uint8", "int64", "float32"])
def test_every_operation_compiles(name):
    functions = [ours for ours, *_ in cases_for(name, name).values()]
    code = compiled_for_the_oldest_gpu(lambda a, b: [each(a, b) for each in functions], *operands(name, name))
    assert code.startswith(b"\x7fELF")


def test_a_failure_carries_the_compilers_own_words():
    with pytest.raises(DeviceError, match='identifier "nothing" is undefined'):
        nvrtc.machine_code("__global__ void kernel() { nothing; }", 80)
