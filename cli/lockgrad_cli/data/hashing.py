"""Hashes of rows, which follow from their values alone: not from their order, their file or the machine."""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from lockgrad_cli.data.encoding import Array, Fields, Floats
from lockgrad_cli.data.pictures import Pictures

Hashes = NDArray[np.uint64]

# Arrays are hashed in pieces of about this many values, which stay in the cache.
PIECE_VALUES = 1 << 16


def scrambled(words: Array, salt: int = 0) -> Hashes:
    """Whole numbers mixed one to one, so that each bit depends on all (the finalizer of SplitMix64)."""
    mixed: Hashes = words.astype(np.uint64, copy=False) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def rounded(numbers: Floats) -> Floats:
    """The numbers at float32's precision, past which two exports of a table may differ. Whole ones stay."""
    with np.errstate(over="ignore"):
        result = numbers.astype(np.float32).astype(np.float64)
    large = np.flatnonzero(np.abs(numbers) > 2**24)  # below that, float32 holds every whole number
    whole = large[numbers[large] == np.rint(numbers[large])]
    result[whole] = numbers[whole]
    return result


def hash_numbers(numbers: Floats, salt: int = 0) -> Hashes:
    """A hash of each number. Both zeros have one hash, and so have all NaNs."""
    hashes = np.empty(len(numbers), np.uint64)
    for start in range(0, len(numbers), PIECE_VALUES):
        piece = rounded(numbers[start : start + PIECE_VALUES]) + 0.0
        piece[np.isnan(piece)] = np.inf
        hashes[start : start + PIECE_VALUES] = scrambled(piece.view(np.uint64), salt)
    return hashes


def hash_rows(fields: Fields, count: int) -> Hashes:
    """A hash of each of the `count` rows of some arrays of finite numbers."""
    hashes = np.zeros(count, np.uint64)
    for name, array in fields.items():
        if isinstance(array, Pictures) and array.hashes is not None:
            hashes += array.hashes
            continue
        width, salt = math.prod(array.shape[1:]), hash_text(name)
        factors = scrambled(np.arange(width), salt) | np.uint64(1)
        step = max(PIECE_VALUES // width, 1)
        for start in range(0, count, step):
            piece = array[start : start + step].reshape(-1, width)
            if piece.dtype.kind == "f":
                with np.errstate(over="ignore"):
                    piece = (piece.astype(np.float32) + np.float32(0)).view(np.uint32)
            hashes[start : start + step] += scrambled(piece.astype(np.uint64) @ factors, salt)
    return hashes
