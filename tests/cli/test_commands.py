import subprocess
import sys
from pathlib import Path

LONGLEY = Path(__file__).parents[2] / "examples" / "longley.csv"


def run(*arguments):
    command = [Path(sys.executable).with_name("leastwise"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_prints_the_table():
    assert "-3482259" in run("ols", "employed ~ .", LONGLEY).stdout


def test_bad_input_exits_with_one_message():
    result = run("ols", "employed ~ gdp", LONGLEY)
    assert result.returncode == 2 and "Did you mean 'gnp'" in result.stderr
