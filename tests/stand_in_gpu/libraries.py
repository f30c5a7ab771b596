"""Libraries that take the place of NVIDIA's in another process, and run the generated kernels on the host.

NVIDIA's own bindings load them, so all of the back end's code runs as it would on a GPU.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
_SOURCES = {
    "libcuda.so.1": HERE / "driver.cpp",
    "libnvrtc.so.13": HERE / "nvrtc.cpp",
    "libcublas.so.13": HERE / "cublas.cpp",
    "libcublasLt.so.13": os.devnull,  # The bindings only look for it.
}
_COMPILE = "g++ -std=c++20 -shared -fPIC -w"
_SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"

# It adds an entry for each kernel, and turns the file into a library.
_COMPILER = r"""#!/bin/sh
unset LD_PRELOAD
entries=$(grep -oE '(kernel_[0-9a-f]+|move)\(const' "$1" | sed -E 's/(.*)\(const/ENTRY(\1)/')
echo "$entries" | cat "$1" - > "$1.cpp"
exec {command} -include {header} -o "$1" "$1.cpp"
"""


class StandIn:
    def __init__(self, folder):
        if sys.platform != "linux" or not shutil.which("g++"):
            pytest.skip("running CUDA kernels on the host needs Linux and g++")
        self._folder = folder
        for name, source in _SOURCES.items():
            output = ["-O2", "-fcf-protection=none", f"-Wl,-soname,{name}", "-o", folder / name]
            subprocess.run([*_COMPILE.split(), *output, "-xc++", source], check=True)
        for name, flags in {"plain": "-O0", "sanitized": f"-O0 {_SANITIZE}"}.items():
            header = shlex.quote(str(HERE / "device.h"))
            (folder / name).write_text(_COMPILER.format(command=f"{_COMPILE} {flags}", header=header))
            (folder / name).chmod(0o755)

    def environment(self, *, sanitized=False, **settings):
        """`settings` are those that driver.cpp reads, such as STAND_IN_GPUS."""
        preloaded = [str(self._folder / name) for name in _SOURCES]
        if sanitized:
            preloaded.insert(0, subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True))
        return os.environ | {
            "LD_PRELOAD": ":".join(map(str.strip, preloaded)),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:quarantine_size_mb=32",
            "STAND_IN_COMPILER": str(self._folder / ("sanitized" if sanitized else "plain")),
            "LOCKGRAD_CACHE": str(self._folder / f"cache-{sanitized}"),
            **{name: str(value) for name, value in settings.items()},
        }

    def python(self, *arguments, exit_code=0, **settings):
        """All that a Python process prints."""
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=self.environment(**settings),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == exit_code, done.stdout
        return done.stdout
