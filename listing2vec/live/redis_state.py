"""The state in Redis, which several machines share: `redis://HOST/0?key=NAME`.

One hash holds the values, and one sorted set their times. A writer holds a lock that expires, and
commits by a script that first checks that the lock is still its own.

The client library spends microseconds on each argument and on each item of a reply. The scripts
therefore take all keys as one JSON list, and pass all values as one string.
"""

import secrets
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from pydantic_core import to_json

from listing2vec.core.errors import StateUnavailable
from listing2vec.core.redis import RedisUrl, reason_of
from listing2vec.live.state import (
    FORMAT_VERSION,
    LOCK_POLL_SECONDS,
    READ_SECONDS,
    WRITE_SECONDS,
    Changes,
    Transaction,
    check_format,
)

DEFAULT_KEY = "listing2vec:state"
_FORMAT = "format"
_LEASE_MILLISECONDS = 5000
"""A writer that is killed keeps the others out for at most this long."""
_READ = """#!lua flags=no-writes
    local keys, lengths, values = cjson.decode(ARGV[1]), {}, {}
    for first = 1, #keys, 1000 do
        local last = math.min(first + 999, #keys)
        local found, sizes = redis.call('HMGET', KEYS[1], unpack(keys, first, last)), {}
        for n = 1, #found do found[n] = found[n] or '' sizes[n] = #found[n] end
        lengths[#lengths + 1] = struct.pack('<' .. string.rep('I4', #sizes), unpack(sizes))
        values[#values + 1] = table.concat(found)
    end
    return table.concat(lengths) .. table.concat(values)
"""
"""This returns the length of each value, which is zero for a missing one, and then the values."""
_COMMIT = """#!lua
    local values, times, lock = KEYS[1], KEYS[2], KEYS[3]
    if redis.call('GET', lock) ~= ARGV[1] then return 0 end
    local function call(command, key, items)
        for first = 1, #items, 1000 do
            redis.call(command, key, unpack(items, first, math.min(first + 999, #items)))
        end
    end
    local function delete(keys) call('HDEL', values, keys) call('ZREM', times, keys) end
    local written, start = cjson.decode(ARGV[5]), 1
    for n = 2, #written, 2 do
        written[n], start = string.sub(ARGV[6], start, start + written[n] - 1), start + written[n]
    end
    call('HSET', values, written)
    call('ZADD', times, cjson.decode(ARGV[7]))
    delete(cjson.decode(ARGV[4]))
    delete(redis.call('ZRANGEBYSCORE', times, '-inf', ARGV[2], 'LIMIT', 0, ARGV[3]))
    return redis.call('DEL', lock)
"""
"""`_commit` lists the arguments. The first line makes a full Redis refuse the whole script."""
_UNLOCK = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisState:
    """A state in Redis. It connects on first use, so a server can start while Redis is down."""

    def __init__(self, url: str) -> None:
        self._url = RedisUrl(url, DEFAULT_KEY)
        self._reader, self._writer = map(self._url.client, (READ_SECONDS, WRITE_SECONDS))
        self._values, self._times, self._lock = (
            f"{self._url.key}:{part}" for part in ("values", "times", "lock")
        )

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._explained():
            return self._read(self._reader, keys)

    @contextmanager
    def transaction(self, wait_seconds: float) -> Iterator[Transaction]:
        token, deadline = secrets.token_hex(8), time.monotonic() + wait_seconds
        with self._explained():
            while not self._writer.set(self._lock, token, nx=True, px=_LEASE_MILLISECONDS):
                if time.monotonic() > deadline:
                    raise StateUnavailable(f"The state {self._url.location} is busy.")
                time.sleep(LOCK_POLL_SECONDS)
            try:
                transaction = Transaction(partial(self._read, self._writer))
                yield transaction
                assert transaction.changes
                self._commit(transaction.changes, token)
            except BaseException:
                with suppress(Exception):  # The lock expires by itself.
                    self._reader.eval(_UNLOCK, 1, self._lock, token)
                raise

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _read(self, client: Any, keys: Sequence[str]) -> list[bytes | None]:
        reply = client.eval(_READ, 1, self._values, to_json([_FORMAT, *keys]))
        count = 1 + len(keys)
        ends = accumulate(struct.unpack_from(f"<{count}I", reply), initial=4 * count)
        version, *stored = [reply[start:stop] or None for start, stop in pairwise(ends)]
        check_format(int(version or FORMAT_VERSION), self._url.location)
        return stored

    def _commit(self, changes: Changes, token: str) -> None:
        written = {_FORMAT: b"%d" % FORMAT_VERSION}
        written |= {key: value for key, value, _ in (*changes.overwritten, *changes.dated)}
        arguments = (
            token,
            changes.expire_until,
            changes.max_expired,
            to_json(changes.deleted),
            to_json([item for key, value in written.items() for item in (key, len(value))]),
            b"".join(written.values()),
            to_json([item for key, _, since in changes.dated for item in (str(since), key)]),
        )
        if not self._writer.eval(_COMMIT, 3, self._values, self._times, self._lock, *arguments):
            raise StateUnavailable(f"The state {self._url.location} was flushed, or is too slow.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from redis import RedisError

        try:
            yield
        except RedisError as error:
            reason = reason_of(error)
            raise StateUnavailable(f"The state {self._url.location} failed: {reason}.") from None
