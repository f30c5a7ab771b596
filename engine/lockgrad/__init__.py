"""The lockgrad engine: tensors, autograd, and a compiler for whole training steps.

The public API is what this module, `nn` and `optim` list in `__all__`.
"""

import sys

from lockgrad import nn, optim
from lockgrad.compiling import compile
from lockgrad.core import methods  # noqa: F401 (it completes `Tensor`)
from lockgrad.core.context import default_float, enable_grad, no_grad
from lockgrad.core.functions import (
    clone,
    concat,
    expm1,
    full,
    isnan,
    log1p,
    maximum,
    minimum,
    ones,
    pad,
    sign,
    stack,
    tril,
    triu,
    where,
    zeros,
)
from lockgrad.core.grad import grad
from lockgrad.core.indexing import gather, scatter_add, split
from lockgrad.core.ordering import cumsum, sort, topk
from lockgrad.core.random import rand, randint, randn, seed
from lockgrad.core.scan import scan
from lockgrad.core.spelling import explain_mistakes
from lockgrad.core.statistics import logsumexp, norm, std, var
from lockgrad.core.tensor import Tensor, arange, einsum
from lockgrad.errors import LockgradError
from lockgrad.version import __version__

__all__ = [
    "LockgradError", "Tensor", "__version__", "arange", "clone", "compile", "concat", "cumsum",
    "default_float", "einsum", "enable_grad", "expm1", "full", "gather", "grad", "isnan", "log1p",
    "logsumexp", "maximum", "minimum", "nn", "no_grad", "norm", "ones", "optim", "pad", "rand", "randint",
    "randn", "scan", "scatter_add", "seed", "sign", "sort", "split", "stack", "std", "topk", "tril", "triu",
    "var", "where", "zeros",
]  # fmt: skip

explain_mistakes(sys.modules[__name__], nn, nn.functional, optim, optim.schedulers)
