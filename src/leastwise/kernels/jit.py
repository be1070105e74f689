"""How kernels are compiled."""

import os
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from leastwise.kernels.cache import KernelCache
from leastwise.kernels.firstuse import interpretable

# No fastmath: it would undo double-double arithmetic and the checks for NaN. No reference
# counting either: callers allocate, which keeps atomics out of loops and compiles faster.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk for later processes."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def early_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose Python body a small first fit may run, so as not to wait for the compiler.

    The bits must be the same, as tests/kernels/test_first_use.py checks. So it and its callees avoid
    what NumPy does otherwise: `**`, sums of two truth values, and arithmetic in under 64 bits.
    """
    return interpretable(kernel(function))


def is_compiled(kernel: Any) -> bool:
    """Whether a kernel can most likely be had without waiting for the compiler."""
    return bool(kernel.signatures) or kernel._cache.has_files()


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a few lines that must stay in the registers of the kernel that calls them."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


@intrinsic(prefer_literal=False)
def variable(typing: Any, number: Any) -> Any:
    """An integer that Numba does not treat as a literal, for which it would compile a callee anew."""
    return numba.intp(numba.intp), lambda _, builder, __, values: values[0]


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
