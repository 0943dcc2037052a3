"""Telling a passing fault, worth another try, from one that will come again."""

import errno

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
