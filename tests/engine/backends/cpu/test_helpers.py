import shutil
import sys
from dataclasses import astuple

import pytest

from lockgrad.backends.cpu import assembler, helpers, target

TEXTS = [f"define i64 @number{each}() {{\n ret i64 {each}\n}}" for each in range(3)]


@pytest.fixture
def compiled_here(monkeypatch):
    """Compiles the texts, checks their code, and gives those that no helper took."""
    expected = [assembler.object_code(text, *astuple(target.host())) for text in TEXTS]
    texts, optimize = [], assembler.optimized
    monkeypatch.setattr(assembler, "optimized", lambda text, cpu: texts.append(text) or optimize(text, cpu))

    def compiled_here():
        assert helpers.compile_modules([text.__str__ for text in TEXTS], target.host(), 2) == expected
        return sorted(texts)

    return compiled_here


def test_helpers_give_the_code_that_this_process_would(compiled_here):
    assert compiled_here() == TEXTS[-1:]


@pytest.mark.parametrize("program", ["", "/no/such/python", shutil.which("false"), shutil.which("true")])
def test_a_helper_that_fails_loses_nothing(compiled_here, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert compiled_here() == TEXTS


def test_a_frozen_program_does_not_start_itself(compiled_here, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert compiled_here() == TEXTS
