"""The assembly of generated functions, for tests that look at instructions."""

from lockgrad.backends.cpu import assembler
from lockgrad.backends.cpu.codegen.builder import module_text


def assembly(functions, target):
    machine = assembler.machine_for(*target.machine)
    return str(machine.emit_assembly(assembler.optimized(module_text(functions), machine)))
