"""One pool of threads for the whole package, within the limits that the user has set.

Kernels are serial and release the GIL. Numba's own `parallel=True` is avoided because its
back ends either kill forked children or abort when two Python threads enter them.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import ThreadpoolController

_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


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


class _Hold:
    """Keeps some libraries at one thread from the first `take` to the last `release`."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread, self.holders = per_thread, 0
        self.limits: list[int] = []

    def take(self) -> None:
        if not self.holders:
            self.limits = [library.get_num_threads() for library in _libraries(self.per_thread)]
            self._set([1] * len(self.limits))
        self.holders += 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._set(self.limits)

    def _set(self, limits: list[int]) -> None:
        for library, limit in zip(_libraries(self.per_thread), limits, strict=True):
            # From threadpoolctl 3.8, the public call is ignored in every thread but the first to
            # use it, and the last fit to finish is seldom the one that started first.
            getattr(library, "_real_set_num_threads", library.set_num_threads)(limit)


class _ThreadHold(_Hold, threading.local):
    pass


class _SerialBlas:
    """Holds BLAS to one thread while any fit is at work.

    Its idle threads would spin on our cores, and its rounding depends on how many it has.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shared, self.own = _Hold(per_thread=False), _ThreadHold(per_thread=True)

    def __enter__(self) -> None:
        with self._lock:
            self._shared.take()
        self.own.take()

    def __exit__(self, *exception: object) -> None:
        self.own.release()
        with self._lock:
            self._shared.release()

    def user_limits(self) -> list[int]:
        """The thread counts that BLAS has when we are not holding it."""
        with self:
            return self._shared.limits + self.own.limits

    def reset_after_fork(self) -> None:
        """The threads that held BLAS do not exist in a forked child."""
        self._lock = threading.Lock()
        while self._shared.holders:
            self._shared.release()


serial_blas = _SerialBlas()


def thread_count() -> int:
    """The tightest of CPU affinity, the usual environment variables and threadpoolctl's limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits = [cores, *serial_blas.user_limits(), *(int(s) for s in settings if s.isdecimal())]
    return min((limit for limit in limits if limit), default=1)


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, "leastwise", initializer=serial_blas.own.take)


class _Job:
    """One call, made by a helper or by whoever waits for it. Its item is let go once it starts."""

    def __init__(self, function: Callable[[Any], Any], item: Any, pool: ThreadPoolExecutor) -> None:
        self._call = [function, item]
        self.future = pool.submit(self._run, self._call)

    @staticmethod
    def _run(call: list[Any]) -> Any:
        return call[0](call.pop())

    def run_here_unless_begun(self) -> None:
        if self.future.cancel():
            self.future = Future()
            try:
                self.future.set_result(self._run(self._call))
            except Exception as error:  # Raised in its turn, so that the earliest row is named.
                self.future.set_exception(error)


def _first_result(pending: deque[_Job]) -> Any:
    """Take the first job's result. Until it is ready, do the work that no helper has begun."""
    for job in pending:
        if pending[0].future.done():
            break
        job.run_here_unless_begun()
    return pending.popleft().future.result()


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
        for item in items:
            pending.append(_Job(function, item, _pool(threads - 1)))
            if len(pending) >= limit:
                yield _first_result(pending)
        while pending:
            yield _first_result(pending)
    finally:
        for job in pending:
            job.future.cancel()


def _start_afresh() -> None:
    _pool.cache_clear()
    serial_blas.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
