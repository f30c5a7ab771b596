"""The machine's arithmetic limit: a bare loop of float32 multiply-adds on every core at once."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

from llvmlite import binding

CHAINS = 12  # independent sums, enough to hide the latency of each
TURNS = 10_000_000


def loop_text(lanes):
    vector = f"<{lanes} x float>"
    chains = range(CHAINS)
    return "\n".join(
        [
            f"declare {vector} @llvm.fmuladd.v{lanes}f32({vector}, {vector}, {vector})",
            "define void @spin(ptr %zeros) {",
            "entry:",
            *(f"%first{each} = load volatile {vector}, ptr %zeros, align 4" for each in [*chains, "factor"]),
            "br label %loop",
            "loop:",
            "%turn = phi i64 [0, %entry], [%next, %loop]",
            *(f"%old{each} = phi {vector} [%first{each}, %entry], [%new{each}, %loop]" for each in chains),
            *(
                f"%new{each} = call {vector} @llvm.fmuladd.v{lanes}f32"
                f"({vector} %firstfactor, {vector} %firstfactor, {vector} %old{each})"
                for each in chains
            ),
            "%next = add i64 %turn, 1",
            f"%more = icmp ult i64 %next, {TURNS}",
            "br i1 %more, label %loop, label %done",
            "done:",
            *(f"store volatile {vector} %new{each}, ptr %zeros, align 4" for each in chains),
            "ret void",
            "}",
        ]
    )


def operations_per_second(widest_lanes=16):
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    lanes = min(16 if features.get("avx512f") else 8 if features.get("avx") else 4, widest_lanes)
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), features.flatten()
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(loop_text(lanes)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

    def seconds():
        started = time.perf_counter()
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(spin, [(ctypes.c_float * lanes)() for _ in range(cores)]))
        return time.perf_counter() - started

    return cores * TURNS * CHAINS * lanes * 2 / min(seconds() for _ in range(100))


if __name__ == "__main__":
    print(f"{operations_per_second() / 1e9:.0f} GFLOP/s")
