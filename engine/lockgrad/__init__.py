"""The lockgrad engine: tensors, autograd, and a compiler for whole training steps.

The public API is what this module, `nn` and `optim` list in `__all__`.
"""

from lockgrad import nn, optim
from lockgrad.compiling import compile
from lockgrad.core import methods  # noqa: F401 (it completes `Tensor`)
from lockgrad.core.context import default_float, enable_grad, no_grad
from lockgrad.core.functions import concat, full, maximum, minimum, ones, pad, stack, tril, triu, where, zeros
from lockgrad.core.grad import grad
from lockgrad.core.indexing import gather, scatter_add, split
from lockgrad.core.random import rand, randint, randn, seed
from lockgrad.core.scan import scan
from lockgrad.core.statistics import logsumexp
from lockgrad.core.tensor import Tensor, arange, einsum
from lockgrad.errors import LockgradError
from lockgrad.version import __version__

__all__ = [
    "LockgradError", "Tensor", "__version__", "arange", "compile", "concat", "default_float", "einsum",
    "enable_grad", "full", "gather", "grad", "logsumexp", "maximum", "minimum", "nn", "no_grad", "ones",
    "optim", "pad", "rand", "randint", "randn", "scan", "scatter_add", "seed", "split", "stack", "tril",
    "triu", "where", "zeros",
]  # fmt: skip
