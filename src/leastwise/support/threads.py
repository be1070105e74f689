"""One pool of threads for the whole package, within the limits that the user has set.

Kernels are serial and release the GIL. Numba's own `parallel=True` is avoided because its
back ends either kill forked children or abort when two Python threads enter them.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import OpenBLASController, ThreadpoolController
lazy import proclimits

_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
# A further limit, for the fits in one context.
most_threads = ContextVar[int | None]("most_threads", default=None)


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """The BLAS libraries whose limit belongs to the calling thread, or those where it is shared."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [
        library
        for library in found
        if per_thread
        == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]


def _set_threads(counts: dict[Any, int]) -> None:
    if not counts:
        return
    # threadpoolctl ignores all threads but the one that controls OpenBLAS, and the last fit to
    # finish is seldom the one that started first. So take control, and leave it free again.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in counts.items():
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread(force=True)


class _Hold:
    """Keeps some libraries at one thread from the first `take` to the last `release`."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread, self.holders = per_thread, 0
        self.limits: dict[Any, int] = {}

    def user_limits(self) -> dict[Any, int]:
        if self.holders:
            return self.limits
        return {library: library.get_num_threads() for library in _libraries(self.per_thread)}

    def take(self) -> None:
        if not self.holders and (limits := self.user_limits()):
            self.limits = limits
            _set_threads({library: 1 for library, limit in self.limits.items() if limit != 1})
        self.holders += 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders and self.limits:
            # A count that someone else has set meanwhile is newer than the one we found.
            _set_threads(
                {
                    library: limit
                    for library, limit in self.limits.items()
                    if limit != 1 and library.get_num_threads() == 1
                }
            )


class _ThreadHold(_Hold, threading.local):
    pass


class _SerialBlas:
    """Holds BLAS to one thread while any fit is at work.

    Its idle threads would spin on our cores, and its rounding depends on how many it has.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._shared, self.own = _Hold(per_thread=False), _ThreadHold(per_thread=True)

    def __enter__(self) -> None:
        with self.lock:
            self._shared.take()
        self.own.take()

    def __exit__(self, *exception: object) -> None:
        self.own.release()
        with self.lock:
            self._shared.release()

    def user_limits(self) -> list[int]:
        """The thread counts that BLAS has when we are not holding it."""
        with self.lock:
            return [*self._shared.user_limits().values(), *self.own.user_limits().values()]

    def reset_after_fork(self) -> None:
        """The threads that held BLAS do not exist in a forked child."""
        while self._shared.holders:
            self._shared.release()
        self.lock.release()


serial_blas = _SerialBlas()


@cache
def _container_cores() -> int | None:
    """Read once, as it takes longer than a small fit."""
    cores = proclimits.get_cpu_limit()
    return None if cores is None else math.ceil(cores)


def thread_count() -> int:
    """The tightest of CPU affinity, a container's quota, the usual environment variables and
    threadpoolctl's limit."""
    limits = [os.process_cpu_count(), _container_cores(), most_threads.get()]
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits += [*serial_blas.user_limits(), *(int(s) for s in settings if s.isdecimal())]
    return min((limit for limit in limits if limit), default=1)


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, "leastwise", initializer=serial_blas.own.take)


class _Job:
    """One call, made by a helper or by whoever waits for it. A future would do, but is slow to
    cancel and to wait for, which a short pass feels."""

    __slots__ = ("_call", "_failed", "_outcome", "_unfinished")

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self._call, self._outcome, self._failed = [(function, item)], list[Any](), False
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run_unless_begun(self) -> None:
        try:
            function, item = self._call.pop()  # Only one thread can take it.
        except IndexError:
            return
        try:
            self._outcome.append(function(item))
        except BaseException as error:  # Raised in its turn, so that the earliest row is named.
            self._outcome, self._failed = [error], True
            if not isinstance(error, Exception):
                raise
        finally:
            self._unfinished.release()

    def cancel(self) -> None:
        self._call.clear()

    def is_done(self) -> bool:
        return not self._unfinished.locked()

    def take_result(self) -> Any:
        """Wait for the result. The job lets go of it, as it may still be in the pool's queue."""
        self._unfinished.acquire()
        if self._failed:
            raise self._outcome.pop()
        return self._outcome.pop()


def _first_result(pending: deque[_Job]) -> Any:
    """Take the first job's result. Until it is ready, do the work that no helper has begun."""
    for job in pending:
        if pending[0].is_done():
            break
        job.run_unless_begun()
    return pending.popleft().take_result()


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
) -> Iterator[Result]:
    """`map` on this thread and the pool. Give `most` for large items: no more are then in flight
    than that, or than keeps the threads busy."""
    threads = thread_count()
    # Once the main thread has ended, executors accept no more work. A helper must not wait
    # for its own pool.
    finished = not threading.main_thread().is_alive()
    if threads == 1 or finished or threading.current_thread().name.startswith("leastwise_"):
        yield from map(function, items)
        return
    pending: deque[_Job] = deque()
    limit = 2 * threads + 1 if most is None else min(threads + 1, most)
    try:
        for place, item in enumerate(items):
            pending.append(_Job(function, item))
            # This thread will run the first job at once, unless it has further items to make.
            if place or not isinstance(items, list):
                _pool(threads - 1).submit(pending[-1].run_unless_begun)
            if len(pending) >= limit:
                yield _first_result(pending)
        while pending:
            yield _first_result(pending)
    finally:
        for job in pending:
            job.cancel()


def _start_afresh() -> None:
    _pool.cache_clear()
    serial_blas.reset_after_fork()


if hasattr(os, "register_at_fork"):
    # The lock keeps a child from inheriting a hold that is half taken.
    os.register_at_fork(
        before=serial_blas.lock.acquire,
        after_in_parent=serial_blas.lock.release,
        after_in_child=_start_afresh,
    )
