"""Scheduling a worker's computation, so that heavy requests cannot starve light ones.

Nothing here knows what a query means. It measures what each kind of request has lately cost, and by
that runs the next one on the event loop, in the light lane or in the heavy lane. A lane is a
bounded queue: it gives a few requests a thread each, lets some more wait, and refuses the rest.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Generator, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from starlette.requests import ClientDisconnect, Request

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that yields wherever it can be paused or dropped, and returns its result."""

WAIT_SECONDS = 5
"""The longest wait for a turn in a lane. Most callers have given up by then."""
HEAVY_WAITING = 64
_LIGHT_WAITING = 256
"""How many requests of one kind may wait. The budget for bodies bounds their memory separately."""
_TURNS = 2
"""How many requests a lane runs at once. A worker runs Python on one core, so more would only hold
more memory. With only one, a single long request would block its whole lane.
"""
_TRIVIAL_SECONDS = 0.0015
"""A request up to this cost runs on the event loop, as a thread would add much to its cost."""
_SLICE_SECONDS = 0.01
"""A request over this cost is heavy. This is also the time between checks that the client is still
there.
"""
_NEWEST_WEIGHT = 0.25
"""The weight of a new sample in a kind's moving average of cost. At this weight, an unknown kind
counts as heavy after three slow requests, and not after one.
"""
_KINDS_REMEMBERED = 4096


class Overloaded(Exception):
    """The worker has no room for this request now."""


class _Places:
    """Bounds how many requests run or wait. Entering it takes a place, or raises `Overloaded`."""

    def __init__(self, waiting: int) -> None:
        self._free = _TURNS + waiting

    def __enter__(self) -> None:
        if not self._free:
            raise Overloaded
        self._free -= 1

    def __exit__(self, *_: object) -> None:
        self._free += 1


class _Queue:
    def __init__(self, waiting: int) -> None:
        self._turns, self._places = asyncio.Semaphore(_TURNS), _Places(waiting)

    @asynccontextmanager
    async def turn(self, deadline: float) -> AsyncIterator[None]:
        with self._places:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._turns.acquire()
            except TimeoutError:
                raise Overloaded from None
            try:
                yield
            finally:
                self._turns.release()


class Lane:
    """A bounded queue for threads.

    Requests queue with their own kind first, so a flood of one kind delays the others little.
    """

    def __init__(self, waiting: int) -> None:
        self._waiting = waiting
        self._of_kinds: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()
        self._shared = _Queue(waiting)

    @asynccontextmanager
    async def turn(self, kind: Hashable = None) -> AsyncIterator[None]:
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        own = self._of_kinds.setdefault(kind, _Queue(self._waiting))
        async with own.turn(deadline), self._shared.turn(deadline):
            yield


class _Threads:
    """A few threads with a bounded queue, for work that may block.

    A thread takes its next piece of work without a turn of the event loop, which on a busy server
    saves most of the cost of using a thread.
    """

    def __init__(self) -> None:
        self._executor, self._places = ThreadPoolExecutor(_TURNS), _Places(_LIGHT_WAITING)

    async def run(self, function: Callable[[], None]) -> None:
        with self._places:
            submitted = self._executor.submit(function)
            # Only work that has not started can be cancelled.
            timer = asyncio.get_running_loop().call_later(WAIT_SECONDS, submitted.cancel)
            try:
                await asyncio.wrap_future(submitted)
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise Overloaded from None
            finally:
                timer.cancel()


class _Computation(Generic[T]):
    result: T

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps
        self.done = False
        self.cpu_seconds = 0.0

    def advance(self) -> None:
        """Run steps for one slice of this thread's CPU time, which excludes other threads' work."""
        start = time.thread_time()
        try:
            next(self._steps)
            while time.thread_time() - start < _SLICE_SECONDS:
                next(self._steps)
        except StopIteration as end:
            self.result, self.done = end.value, True
        finally:
            self.cpu_seconds += time.thread_time() - start

    async def advance_for(self, request: Request) -> None:
        if await request.is_disconnected():
            raise ClientDisconnect
        await asyncio.to_thread(self.advance)


class Workload:
    """Runs each request in the lane that suits its cost. Use it only from the event loop."""

    def __init__(self) -> None:
        self._light, self._heavy = Lane(_LIGHT_WAITING), Lane(HEAVY_WAITING)
        self._costs: dict[Hashable, float] = {}
        self._waiting: dict[str, _Threads] = defaultdict(_Threads)

    async def wait_for(self, lane: str, steps: Steps[T]) -> T:
        """Run work that may block on a server or a disk, so that it delays only its own lane."""
        work = _Computation(steps)
        while not work.done:
            await self._waiting[lane].run(work.advance)
        return work.result

    async def compute(self, request: Request, kind: Hashable, steps: Steps[T]) -> T:
        """Run work that only computes, and return its result.

        Raises `Overloaded` if its lane is full, and `ClientDisconnect` if the client has gone.
        """
        work = _Computation(steps)
        try:
            if (cost := self._cost(kind)) <= _TRIVIAL_SECONDS:
                work.advance()
            elif cost <= _SLICE_SECONDS:
                async with self._light.turn(kind):
                    # While this request waited, others may have shown its kind to be heavy.
                    if self._cost(kind) <= _SLICE_SECONDS:
                        await work.advance_for(request)
        finally:
            # A quick failure says nothing of what an answer costs.
            if work.done or work.cpu_seconds >= _SLICE_SECONDS:
                self._learn(kind, work.cpu_seconds)
        if not work.done:
            async with self._heavy.turn(kind):
                while not work.done:
                    await work.advance_for(request)
            self._learn(kind, work.cpu_seconds)
        return work.result

    def _cost(self, kind: Hashable) -> float:
        return self._costs.get(kind, _SLICE_SECONDS / 5)

    def _learn(self, kind: Hashable, seconds: float) -> None:
        """Update a kind's average cost. Samples are capped, so one pause has no lasting effect."""
        cost = self._cost(kind)
        self._costs.pop(kind, None)
        self._costs[kind] = cost + _NEWEST_WEIGHT * (min(seconds, 2 * _SLICE_SECONDS) - cost)
        if len(self._costs) > _KINDS_REMEMBERED:
            del self._costs[next(iter(self._costs))]
