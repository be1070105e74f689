import sys
from typing import NamedTuple

import pytest

from leastwise.cli import app


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def outcome_of(tmp_path, monkeypatch, capsys):
    """The command, run in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
        with pytest.raises(SystemExit) as stop:
            app.main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def run(outcome_of):
    """Modules override this to put their files in the folder."""
    return outcome_of


@pytest.fixture
def shell(outcome_of):
    """The command, which must end with `status`. Gives its output, or its error if it is to fail."""

    def checked(*arguments, status=0):
        outcome = outcome_of(*arguments)
        assert outcome.status == status, outcome.err
        return outcome.err if status else outcome.out

    return checked
