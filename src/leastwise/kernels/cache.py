"""Machine code on disk, which is used only if it is whole and its sources have not changed."""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from leastwise.kernels.firstuse import before_compiling

_ROOT = Path(__file__).parents[2]
_SEAL_BYTES = hashlib.sha256().digest_size
# Quicker than parsing each module. The linter keeps imports absolute.
_OWN_IMPORT = re.compile(
    r"\n(?:lazy )?(?:from|import) (leastwise[\w.]*)(?: import (\([^)]*|[^\n]*))?"
)


@cache
def _source(module: str) -> bytes:
    path = _ROOT.joinpath(*module.split("."))
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        if file.is_file():
            return file.read_bytes()
    return b""


@cache
def _imports(module: str) -> set[str]:
    """What a module takes from this package. An imported name may itself be a module."""
    modules = set()
    for home, names in _OWN_IMPORT.findall("\n" + _source(module).decode()):
        modules.add(home)
        if _ROOT.joinpath(*home.split(".")).is_dir():
            modules.update(f"{home}.{name}" for name in re.findall(r"\w+", names))
    return modules


@cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source, and that of all that it imports from this package."""
    reached, new = set[str](), {module}
    while new:
        reached |= new
        new = {name for importer in new for name in _imports(importer)} - reached
    return hashlib.sha256(b"".join(map(_source, sorted(reached)))).hexdigest()[:16]


class _CheckedFiles:
    """A file for each signature and processor, led by a hash of the sources and of the code.

    Numba's own files are numbered in an index, which a failed write or two processes at once can
    leave pointing at another signature's code.
    """

    def __init__(self, stem: Path, stamp: str) -> None:
        self.stem, self.stamp = stem, stamp

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(f"{numba.__version__} {self.stamp}".encode() + code).digest()

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        seal, code = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        if seal != self._seal(code):
            return None
        saved_key, compiled = pickle.loads(code)
        return compiled if saved_key == key else None  # Two types can print alike.

    def save(self, key: Any, compiled: Any) -> None:
        code = dumps((key, compiled))
        self._path(key).write_bytes(self._seal(code) + code)


class KernelCache(NullCache):
    """Numba's cache looks only at a kernel's own file, though its callees are compiled into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _disk(self) -> Any:
        """Finding a folder takes a millisecond, so it waits until the kernel is first called."""
        try:
            disk = FunctionCache(self._function)
        except RuntimeError:  # No folder is writable: compile in each process.
            return NullCache()
        stem = Path(disk.cache_path, disk._impl.filename_base)
        disk._cache_file = _CheckedFiles(stem, _fingerprint(self._function.__module__))
        return disk

    def has_files(self) -> bool:
        """Whether there is machine code on disk, though it may be out of date."""
        files = getattr(self._disk, "_cache_file", None)
        return files is not None and any(files.stem.parent.glob(f"{files.stem.name}.*.nbc"))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports all that the compiler could need, which takes a fifth
            # of the command's time. Code without reference counting needs none of it to run.
            compiled = self._disk._load_overload(signature, context)
        except (
            Exception
        ):  # There is no folder or file, or it names an argument's class that has moved.
            compiled = None
        if compiled is None:
            before_compiling(self)
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # The disk is full or read-only: the next process compiles too.
            self._disk.save_overload(signature, compiled)
