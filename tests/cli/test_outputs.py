"""Outputs that fail. A limit on the size of files stands in for a full disk."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click.core
import exact
import pandas as pd
import pytest

import leastwise as lw
from leastwise.cli import app

resource = pytest.importorskip("resource")

X, Y = exact.ordinary(rows=50, columns=2)
DATA = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": Y})
FIT, PREDICT = ["ols", "y ~ x", "data.csv"], ["predict", "model.json", "data.csv"]
PRINTING = [
    FIT,
    [*FIT, "--json"],
    PREDICT,
    ["update", "model.json", "data.csv"],
    ["show", "model.json"],
    ["invert", "model.json", "1"],
    ["compare", "model.json", "model.json"],
    ["--version"],
]
WRITING = [
    [*FIT, "--save", "out.json"],
    [*FIT, "--plot", "out.svg"],
    [*FIT, "--report", "out.html"],
    [*PREDICT, "-o", "out.csv"],
    [*PREDICT, "-o", "out.parquet"],
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)
    lw.ols("y ~ x", DATA).save("model.json")

    def run(arguments, output):
        monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
        with (
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(io.StringIO()) as errors,
            pytest.raises(SystemExit) as stop,
        ):
            app.main()
        return stop.value.code or 0, errors.getvalue()

    return run


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return open(writer, "w")


@pytest.mark.parametrize("arguments", PRINTING, ids=" ".join)
def test_standard_output_that_fails(run, arguments):
    with closed_pipe() as output:
        assert run(arguments, output) == (1, "")
    with open("printed", "w") as output, room_for(5):
        full = run(arguments, output)
    for status, message in (full, run(arguments, None)):
        assert (status, message.count("\n")) == (2, 1)
        assert message.startswith("Error: Standard output cannot be written")


@pytest.mark.parametrize("arguments", WRITING, ids=" ".join)
def test_a_file_that_fails_is_named_and_the_old_one_stays(run, arguments):
    *command, name = arguments
    assert run(arguments, io.StringIO()) == (0, "")
    earlier, files = Path(name).read_bytes(), set(Path().iterdir())
    for size in (100, len(earlier) - 200):
        with room_for(size):
            status, message = run(arguments, io.StringIO())
        assert status == 2 and message.startswith(f"Error: {name} cannot be written")
        assert Path(name).read_bytes() == earlier and set(Path().iterdir()) == files
    status, message = run([*command, f"absent/{name}"], io.StringIO())
    assert status == 2 and f"absent/{name}" in message and "folder" in message


def test_files_are_written_though_the_reader_has_stopped(run):
    with closed_pipe() as output:
        run([*FIT, "--plot", "fit.svg"], output)
    assert "<svg" in Path("fit.svg").read_text()


def test_saving_to_a_closed_pipe_is_an_error():
    with closed_pipe() as pipe, pytest.raises(lw.InputError, match="reading it has stopped"):
        lw.ols(X, Y).save(f"/dev/fd/{pipe.fileno()}")


@pytest.mark.parametrize(("option", "unbuffered"), [("--help", ""), ("--version", "1")])
def test_nothing_follows_the_message_as_the_process_exits(tmp_path, option, unbuffered):
    with open(tmp_path / "printed", "w") as output, room_for(5):
        result = subprocess.run(
            [Path(sys.executable).with_name("leastwise"), option],
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
        )
    assert result.returncode in (1, 2)
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1


def test_a_formula_is_not_globbed_on_windows(run, monkeypatch):
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    Path("y~x+z").touch()
    assert run(["ols", "y~x*z", "dat*.csv"], output := io.StringIO()) == (0, "")
    assert "x:z" in output.getvalue()
