"""How many threads to start, and NumPy work spread over them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")


def usable_cpus() -> int:
    """Cores that this process may use, within its affinity mask and a container's CPU limit."""
    from joblib import cpu_count

    return int(cpu_count())


def in_threads(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, with BLAS held to one thread each. Ctrl-C waits only for the items under way."""
    pool = ThreadPoolExecutor(threads)
    try:
        with threadpool_limits(1, "blas"):
            yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
