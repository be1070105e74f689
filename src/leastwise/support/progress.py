"""A progress bar on standard error, when that is a terminal and the work is long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, float | None], None]]:
    """Gives a function to call with the rows read, and the share of the work done if it is known."""
    start = time.monotonic()
    bars: list[Any] = []
    watched = sys.stderr is not None and sys.stderr.isatty()

    def report(rows: int, share: float | None) -> None:
        if not watched or time.monotonic() - start < _PATIENCE_SECONDS:
            return
        if not bars:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bars.append(
                (stack.enter_context(bar), bar.add_task("", total=None if share is None else 1.0))
            )
        bar, task = bars[0]
        bar.update(task, completed=share or 0.0, description=f"{label}: {rows:,} rows")

    with ExitStack() as stack:
        yield report
