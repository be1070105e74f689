"""What happens when a kernel is called and no machine code for it is on disk.

Compiling those of a plain fit takes seconds, which a small first fit need not wait for: it is
interpreted. A later fit compiles them, since many more may follow.
"""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

lazy from leastwise.kernels.interpreter import interpret

# Interpreting takes about a second for this many cells, or for the products of this many columns.
_MOST_CELLS, _MOST_COLUMNS = 40_000, 40
_MOST_SECONDS = 2.0  # A fit that makes many passes then compiles after all.
_NOTICE = (
    "leastwise is compiling for this processor, which takes some seconds and is done once. "
    "`leastwise warm-up` does all of it now."
)


@dataclass
class _Allowance:
    size: Callable[[], tuple[int, int]]
    seconds: float = _MOST_SECONDS
    asking: Any = None  # The cache of the kernel that would be interpreted, and of no callee.

    def covers_more(self) -> bool:
        rows, columns = self.size()
        return self.seconds > 0 and rows * columns <= _MOST_CELLS and columns <= _MOST_COLUMNS


class _NotOnDisk(Exception):
    """Stops Numba before it compiles."""


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)
_AS_USUAL = nullcontext()
_is_first, _announces = True, True


def first_fit(size: Callable[[], tuple[int, int]]) -> AbstractContextManager[Any]:
    """The context for a fit. `size` gives its rows and columns, and is asked only if code is missing."""
    global _is_first
    if not _is_first:
        return _AS_USUAL
    _is_first = False
    return _allowance.set(_Allowance(size))


def compile_on_purpose() -> None:
    """From now on, interpret nothing and say nothing."""
    global _is_first, _announces
    _is_first = _announces = False


def before_compiling(disk: Any) -> None:
    """Called by a kernel's cache when it has nothing."""
    global _announces
    allowance = _allowance.get()
    if allowance is not None and allowance.asking is disk and allowance.covers_more():
        raise _NotOnDisk
    if _announces:
        _announces = False
        with suppress(OSError, ValueError, AttributeError):  # It is full, closed or absent.
            if sys.stderr.isatty():
                print(_NOTICE, file=sys.stderr, flush=True)


def interpretable[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    """Let a first fit interpret a kernel. Numba calls this hook only when it has no code loaded, so
    it costs a warm fit nothing."""
    dispatcher = cast(Any, kernel)
    dispatcher._compile_for_args = partial(_code_for, dispatcher, dispatcher._compile_for_args)
    return kernel


def _code_for(kernel: Any, compile_for: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    allowance = _allowance.get()
    if allowance is None:
        return compile_for(*arguments)
    allowance.asking = kernel._cache
    try:
        return compile_for(*arguments)
    except _NotOnDisk:
        return partial(_interpreted, kernel, allowance)
    finally:
        allowance.asking = None


def _interpreted(kernel: Any, allowance: _Allowance, *arguments: Any) -> Any:
    start = time.thread_time()
    try:
        result = interpret(kernel, *arguments)
    except ArithmeticError, ValueError, LookupError:
        allowance.seconds = 0.0
        return kernel(*arguments)
    allowance.seconds -= time.thread_time() - start
    return result
