"""The disk cache of compiled code. A damaged file is a miss: loaded unchecked, it can give wrong numbers."""

import contextlib
import hashlib
import os
from pathlib import Path

from lockgrad import system

_CHECKSUM_BYTES = 32
_MOST_BYTES = 256 << 20


def folder() -> Path:
    if chosen := os.environ.get("LOCKGRAD_CACHE"):
        return Path(chosen)
    return system.user_cache_folder() / "lockgrad"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        stored = (folder() / f"{key}.code").read_bytes()
    except (OSError, RuntimeError):
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Store code. Without a home, or with a full or read-only disk, it is compiled again next time.

    Windows refuses to replace a file that another process is reading, which then holds the same code.
    """
    with contextlib.suppress(OSError, RuntimeError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = folder() / f"{key}.{os.getpid()}.partial"
        try:
            partial.write_bytes(_checksum(key, code) + code)
            partial.replace(folder() / f"{key}.code")
        finally:
            partial.unlink(missing_ok=True)
        if key.startswith("0"):  # One write in sixteen is often enough.
            _drop_oldest()


def _drop_oldest() -> None:
    total = 0
    files = [(path.stat(), path) for path in folder().glob("*.code")]
    for status, path in sorted(files, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
