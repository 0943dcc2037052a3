"""Faults of the machine and the network: naming them, and telling which may pass."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from listing2vec.core.errors import Listing2VecError

_PASSING_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ESTALE,
    getattr(errno, "EREMOTEIO", errno.EIO),
}
# By name, since botocore and aiohttp come only with the extra `s3`, and their errors do not
# derive from the built-in ones.
_PASSING_CLASSES = {"ConnectionError", "TimeoutError", "HTTPClientError", "ClientPayloadError"}


def is_passing(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is a broken connection or a busy device."""
    if error is None:
        return False
    return (
        any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__)
        or (isinstance(error, OSError) and error.errno in _PASSING_ERRNOS)
        or is_passing(error.__cause__)
    )


@contextmanager
def disk_faults_named(stage: str, folder: Path) -> Iterator[None]:
    """Add the free space to an `OSError`: on a full disk NumPy's says only how much it wrote."""
    try:
        yield
    except OSError as error:
        if isinstance(error, Listing2VecError):
            raise
        raise Listing2VecError(
            f"Stage {stage} could not read or write a file: {error}. The disk of {folder} has "
            f"{shutil.disk_usage(folder).free / 1e6:,.0f} MB free; if that is too little, "
            "free some space or set run.work_folder."
        ) from error
