"""The assembly of generated functions, for tests that look at instructions."""

from dataclasses import astuple

from lockgrad.backends.cpu import assembler
from lockgrad.backends.cpu.codegen.builder import module_text


def assembly(functions, target):
    machine = assembler.machine_for(*astuple(target))
    return str(machine.emit_assembly(assembler.optimized(module_text(functions), machine)))
