"""Standard output and standard error, either of which may be full or closed."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from leastwise.support.output import unwritable
lazy from leastwise.results.layout import printable


def prepare() -> None:
    """Make standard output take any text, and all of it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Under PYTHONUNBUFFERED, a write that only partly fits on the disk would raise nothing.
        if isinstance(sys.stdout.buffer, io.RawIOBase):
            sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer), sys.stdout.encoding)
        sys.stdout.reconfigure(errors="backslashreplace")


def flush_or_discard(stream: TextIO | None) -> None:
    """Python flushes as it exits, and would print a traceback for a stream that has failed."""
    if stream is not None:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def standard_output() -> Iterator[TextIO]:
    """Where results go. They are all written when the block ends."""
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # A reader such as `head` has all it wants, so Click exits without a message.
    except OSError as error:
        raise unwritable("Standard output", error) from None


def show(text: str) -> None:
    """Print a result."""
    with standard_output() as output:
        print(text, file=output)


def tell(text: str) -> None:
    """Print a note or an error. If standard error has failed, there is nowhere to say so."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(text, file=sys.stderr)


def note(text: object) -> None:
    """Print a note, which may quote what the user's files hold."""
    tell(f"Note: {printable(str(text))}")
