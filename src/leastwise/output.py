"""Writing a file whole, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leastwise.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    given = Path(path).expanduser()
    target = given.resolve()
    temporary = (
        target.with_name(f".{secrets.token_hex(6)}{given.suffix}") if target.name else target
    )
    try:
        if given.exists() and not given.is_file():  # A device or a pipe cannot be replaced.
            yield given
            return
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"{given} cannot be written: {error.strerror or error}. Check the folder and its free space."
        ) from None
