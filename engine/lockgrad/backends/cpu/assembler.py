"""From the text of LLVM IR to machine code.

It imports nothing of lockgrad's, so that it starts quickly as a helper process:

    assembler.py FOLDER_OF_LLVMLITE TRIPLE CPU FEATURES < text > object
"""

import functools
import sys
from typing import Any


@functools.cache
def llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def machine_for(triple: str, cpu: str, features: str) -> Any:
    if triple != llvm().get_process_triple():
        llvm().initialize_all_targets()
        llvm().initialize_all_asmprinters()
    architecture = llvm().Target.from_triple(triple)
    # On Windows the linker maps each section alone, so only a whole 64-bit address is sure to reach it.
    reloc, model = ("static", "large") if "-windows-" in triple else ("pic", "small")
    return architecture.create_target_machine(cpu, features, opt=2, reloc=reloc, codemodel=model)


def optimized(text: str, machine: Any) -> Any:
    """The IR is already tiled and vectorized, so a few quick passes do as well as the whole of -O3."""
    module = llvm().parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm().create_pass_builder(machine, llvm().create_pipeline_tuning_options()))
    return module


def object_code(text: str, triple: str, cpu: str, features: str) -> bytes:
    machine = machine_for(triple, cpu, features)
    return bytes(machine.emit_object(optimized(text, machine)))


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    llvm()  # It loads while the text is still being written.
    sys.stdout.buffer.write(object_code(sys.stdin.buffer.read().decode(), *sys.argv[2:]))
