"""Compiling several modules at once. llvmlite lets one thread into LLVM at a time, so it takes processes."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

from lockgrad.backends.cpu import assembler
from lockgrad.backends.cpu.target import Target


def compile_modules(writers: Sequence[Callable[[], str]], target: Target, helper_count: int) -> list[bytes]:
    """The machine code of each text that these write. Helpers take the first ones, and this process the rest.

    Whatever ends it early, such as Ctrl-C, ends the helpers too.
    """
    with contextlib.ExitStack() as stack:
        helpers = [_Helper(target, stack) for _ in range(helper_count)]
        for helper, write in zip(helpers, writers, strict=False):
            helper.send(write())
        own = [assembler.object_code(write(), *astuple(target)) for write in writers[helper_count:]]
        return [*(helper.code() for helper in helpers), *own]


class _Helper:
    """If its process does not start, or dies, the same code is compiled here."""

    def __init__(self, target: Target, stack: contextlib.ExitStack) -> None:
        import llvmlite

        self._target, self._text = astuple(target), ""
        self._process: subprocess.Popen[bytes] | None = None
        if not sys.executable or getattr(sys, "frozen", False):  # That would start the user's program again.
            return
        # Without the site's start-up files, nothing else can write to the helper's output.
        command = [sys.executable, "-ISB", assembler.__file__, str(Path(llvmlite.__file__).parents[1])]
        pipe = subprocess.PIPE
        with contextlib.suppress(OSError):
            self._process = stack.enter_context(
                subprocess.Popen(
                    [*command, *self._target], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
                )
            )
            stack.callback(self._process.kill)

    def send(self, text: str) -> None:
        self._text = text
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError), self._process.stdin as pipe:
                pipe.write(text.encode())

    def code(self) -> bytes:
        if self._process and self._process.stdout:
            code = self._process.stdout.read()
            if self._process.wait() == 0 and code:
                return code
        return assembler.object_code(self._text, *self._target)
