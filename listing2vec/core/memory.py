"""Returning freed memory to the system."""

import ctypes
import sys

import pyarrow as pa


def release_memory() -> None:
    """Make the allocators give back what they keep for reuse, since no other one can use it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
