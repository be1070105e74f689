"""Writing a file whole or not at all, and saying why an output failed."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leastwise.support.errors import InputError


def unwritable(output: object, error: OSError) -> InputError:
    """The message for an output that failed."""
    if isinstance(error, BrokenPipeError):
        advice = "The program that was reading it has stopped."
    elif isinstance(error, FileNotFoundError | NotADirectoryError):
        advice = "Create its folder, or check the path."
    else:
        advice = "Check the path, its permissions and the disk's free space."
    return InputError(f"{output} cannot be written: {error.strerror or error}. {advice}")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    given = Path(os.path.expanduser(path))
    try:
        if given.exists() and not given.is_file():  # A device or a pipe cannot be replaced.
            yield given
            return
        target = given.resolve()
        temporary = target.with_name(f".{secrets.token_hex(6)}{given.suffix}")
        temporary.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(given, error) from None
