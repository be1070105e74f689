import sys
from typing import NamedTuple

import pytest

from leastwise.cli import app


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command, run in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
        with pytest.raises(SystemExit) as stop:
            app.main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
