"""Using Polars in a forked child.

Its threads do not survive a fork, and it would wait for them for ever. A child whose parent had
used it therefore hands such work to one new Python process, which ends when the child does.
"""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
lazy import subprocess

# Importing Polars does no harm. Work that needs these threads starts them.
_POLARS_THREADS = ("polars-0", "async-executor", "tokio")

_started = _inherited = False
_lock = threading.Lock()


def polars_may_hang() -> bool:
    """Whether this process was forked from one that had used Polars."""
    return _inherited


def with_polars[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that uses Polars, in a process where it can. All must be fit to pickle."""
    if not _inherited:
        return function(*arguments)
    call = pickle.dumps((function, arguments))
    with _lock:
        server = _server()
        try:
            pickle.dump(call, server.stdin)
            server.stdin.flush()
            result, error = pickle.load(server.stdout)
        except BaseException:  # Its answer would be taken for that of the next call.
            server.kill()
            _server.cache_clear()
            raise
    if error is not None:
        raise error
    return result


@cache
def _server() -> Any:
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
    command = [sys.executable, "-c", code, *sys.path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def serve() -> None:
    """Answer the calls on standard input until it is closed."""
    # The caller gets Ctrl-C too, and ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    calls, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while True:
        try:
            call = pickle.load(calls)
        except EOFError:
            return
        try:
            function, arguments = pickle.loads(call)
            answer: tuple[Any, Exception | None] = function(*arguments), None
        except Exception as error:
            answer = None, error
        pickle.dump(answer, answers)
        answers.flush()


def _thread_names() -> list[str]:
    """The names of this process's threads, which only Linux tells."""
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            names.append(path.read_text(errors="replace"))
    return names


def _before_fork() -> None:
    global _started
    if "polars" in sys.modules and not _started:
        names = _thread_names()
        _started = not names or any(name.startswith(_POLARS_THREADS) for name in names)


def _after_fork() -> None:
    global _inherited, _lock
    _inherited, _lock = _started, threading.Lock()
    _server.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
