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
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _SerialBlas:
    """Holds BLAS to one thread while any fit is at work.

    Its idle threads would spin on our cores, and its rounding depends on how many it has.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limits: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limits = [library.get_num_threads() for library in _libraries()]
                for library in _libraries():
                    library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()

    def _restore(self) -> None:
        for library, limit in zip(_libraries(), self._limits, strict=True):
            library.set_num_threads(limit)

    def user_limits(self) -> list[int]:
        """The thread counts that BLAS has when we are not holding it."""
        with self:
            return self._limits

    def reset_after_fork(self) -> None:
        """The threads that held BLAS do not exist in a forked child."""
        self._lock = threading.Lock()
        if self._holders:
            self._holders = 0
            self._restore()


serial_blas = _SerialBlas()


def thread_count() -> int:
    """The tightest of CPU affinity, the usual environment variables and threadpoolctl's limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits = [cores, *serial_blas.user_limits(), *(int(s) for s in settings if s.isdecimal())]
    return min((limit for limit in limits if limit), default=1)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="leastwise")


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on the pool, with few enough items in flight that memory stays bounded."""
    threads = thread_count()
    # Once the main thread has ended, executors accept no more work.
    if threads == 1 or not threading.main_thread().is_alive():
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(threads).submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _start_afresh() -> None:
    _pool.cache_clear()
    serial_blas.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
