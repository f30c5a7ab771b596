"""Importing this before NumPy keeps NumPy's BLAS to one thread, unless the user has chosen a count.

BLAS orders its sums by its thread count, so an eager run would depend on the cores that it had. Its threads
also spin while they wait, which makes runs side by side ten times slower. Only the command does this: a
program that imports `load_run` keeps its own settings.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(variable, "1")
