"""Whether a kernel can be had without waiting for the compiler."""

from typing import Any


def is_compiled(kernel: Any) -> bool:
    """Whether a kernel has machine code in memory or on disk. That on disk may be out of date."""
    if kernel.signatures:
        return True
    files = getattr(kernel._cache._disk, "_cache_file", None)
    return files is not None and any(files.stem.parent.glob(f"{files.stem.name}.*.nbc"))
