import re

import numpy as np
import pytest

from lockgrad.backends.cpu import target
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.runtime import runtime_functions
from lockgrad.errors import DeviceError
from tests.engine.backends.cpu.assembly import assembly
from tests.modes import as_step, named, normal, run
from tests.training_steps import cnn, gpt, mlp, training_step

VECTOR_MULTIPLY_ADD = {
    "neon": r"fmla\s+v\d+\.4s",
    "avx2": r"vfmadd\d+ps\s.*%ymm",
    "avx512": r"vfmadd\d+ps\s.*%zmm",
}
MODELS = {
    "mlp": (mlp, normal(32, 784), np.zeros(32, int)),
    "cnn": (cnn, normal(8, 1, 28, 28), np.zeros(8, int)),
    "gpt": (lambda: gpt(1), np.zeros((2, 64), int), np.zeros((2, 64), int)),
}


def listings(model, cpu):
    """Each kernel of the model's training step, with its assembly."""
    make_model, *batch = MODELS[model]
    schedule = as_step(training_step(make_model()), cpu_target=cpu).backend(**named(batch)).schedule
    kernels = {launch.kernel for launch in schedule.plan.launches}
    return {
        kernel: assembly([emit_kernel(kernel, "kernel", schedule.target)], schedule.target)
        for kernel in kernels
    }


@pytest.mark.parametrize(
    "model", ["mlp", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cnn", "gpt"))]
)
@pytest.mark.parametrize("cpu", VECTOR_MULTIPLY_ADD)
def test_every_kernel_compiles_and_every_matmul_is_vectorized(model, cpu):
    code = listings(model, cpu)
    products = [text for kernel, text in code.items() if getattr(kernel, "product", None)]
    assert len(products) >= 8
    assert all(re.search(VECTOR_MULTIPLY_ADD[cpu], text) for text in products)
    assert cpu != "avx2" or not any("%zmm" in text for text in code.values())


def test_the_update_and_the_loss_are_vectorized_for_arm():
    code = "\n".join(listings("mlp", "neon").values())
    assert re.search(r"fsqrt\s+v\d+\.4s", code)
    assert not re.search(r"\bbl\s+_?(exp|log)f\b", code)


@pytest.mark.parametrize("cpu", target.NAMED_TARGETS)
def test_the_runtime_compiles(cpu):
    assert "run_steps" in assembly(runtime_functions(target.named(cpu)), target.named(cpu))


def test_code_for_another_architecture_is_refused():
    with pytest.raises(DeviceError, match="cannot run"):
        run(lambda x: x + 1, normal(3), cpu_target="neon" if target.host().is_x86 else "avx2")
