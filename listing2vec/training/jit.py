"""Numba compilation that is paid once per installation."""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

Function = Callable[..., Any]


def compiled(*helpers: Any) -> Callable[[Function], Function]:
    """Compile a function to run without the GIL, cached on disk where a folder is writable.

    Numba notices edits only to the function's own file. Pass the functions, classes or modules
    of other files that it uses: their text goes into the name under which it is cached.
    """

    def decorate(function: Function) -> Function:
        sources = b"".join(Path(inspect.getfile(helper)).read_bytes() for helper in helpers)
        function.__qualname__ += f"_{zlib.crc32(sources):08x}"
        try:
            return numba.njit(function, nogil=True, error_model="numpy", cache=True)
        except RuntimeError:
            return numba.njit(function, nogil=True, error_model="numpy")

    return decorate
