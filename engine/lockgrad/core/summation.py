"""How every mode keeps a long float32 sum accurate.

Adding n terms one after another can lose about n · 2e-8 of their sum. So a long sum is cut into runs of a
few hundred terms, or is kept in float64. Shapes and types alone decide which, and so the order of the terms.
"""

from lockgrad.core.dtypes import FLOAT32, FLOAT64, DType

RUN = 256
"""The terms of a long sum that are added one after another in float32."""

_LONGEST_PLAIN_SUM = 1024


def is_long(terms: int, dtype: DType) -> bool:
    """Whether a matmul's or a scatter-add's sum is too long to be one run. Those of most layers are not."""
    return dtype == FLOAT32 and terms > _LONGEST_PLAIN_SUM


def total_type(terms: int, dtype: DType) -> DType:
    """The type in which so many numbers of `dtype` are added one after another."""
    return FLOAT64 if dtype == FLOAT32 and terms > RUN else dtype
