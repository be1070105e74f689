"""A progress bar on standard error, when that is a terminal and the work is long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, float | None], None]]:
    """Gives a function to call with the rows read, and the share of the work done if it is known."""
    start = time.monotonic()
    bar: Progress | None = None
    watched = sys.stderr is not None and sys.stderr.isatty()

    def report(rows: int, share: float | None) -> None:
        nonlocal bar
        if not watched or time.monotonic() - start < _PATIENCE_SECONDS:
            return
        if bar is None:
            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(bar).add_task("", total=None if share is None else 1.0)
        bar.update(bar.task_ids[0], completed=share or 0.0, description=f"{label}: {rows:,} rows")

    with ExitStack() as stack:
        yield report
