"""Machine code on disk, which is used only if it is whole and its sources have not changed."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_ROOT = Path(__file__).parents[2]
_OWN_IMPORT = re.compile(rb"\nfrom (leastwise[\w.]*) import (\w+)?")


@cache
def _source(module: str) -> bytes:
    file = _ROOT / f"{module.replace('.', '/')}.py"
    return file.read_bytes() if file.is_file() else b""


@cache
def _imports(module: str) -> set[str]:
    """What a module takes from this package. An imported name may itself be a module."""
    found = _OWN_IMPORT.findall(_source(module))
    return {name.decode() for home, item in found for name in (home, home + b"." + item)}


@cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source, and that of all that it imports from this package."""
    reached, new = set[str](), {module}
    while new:
        reached |= new
        new = {name for importer in new for name in _imports(importer)} - reached
    return hashlib.sha256(b"".join(map(_source, sorted(reached)))).hexdigest()[:16]


class KernelCache(FunctionCache):
    """Numba's cache looks only at a kernel's own file, though its callees are compiled into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # In the file's name, so that a failed write cannot pair a new index with old code.
        stamp = _fingerprint(function.__module__)
        name = f"{self._impl.filename_base}-{stamp}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full or read-only: the next process compiles too.
            super().save_overload(signature, compiled)
