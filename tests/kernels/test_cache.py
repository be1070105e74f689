"""The cache of compiled kernels, tried on one tiny kernel in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leastwise

KERNEL = """
from leastwise.kernels import (
    jit,
    tiny_callee,
)

@jit.kernel
def scaled(x):
    return tiny_callee.factor() * x
"""
CALLEE = """
from leastwise.kernels.jit import routine
from leastwise.kernels.tiny_constants import FACTOR

@routine
def factor():
    return FACTOR
"""
CALL = """
from leastwise.kernels.tiny_kernel import scaled
print(scaled(10), scaled(0.5), "compiled", sum(scaled.stats.cache_misses.values()))
"""


def call(package, first=""):
    environment = os.environ | {
        "PYTHONPATH": str(package.parent),
        "NUMBA_CACHE_DIR": str(package.parent / "cache"),
    }
    # Without -B, Python itself could miss an edit made within a second.
    command = [sys.executable, "-B", "-c", first + CALL]
    return subprocess.check_output(command, env=environment, text=True).strip()


def cached_files(package):
    files = sorted((package.parent / "cache").rglob("*.nb?"))
    assert files
    return files


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    package = tmp_path_factory.mktemp("copy") / "leastwise"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(leastwise.__file__).parent, package, ignore=ignored)
    for name, text in {"kernel": KERNEL, "callee": CALLEE, "constants": "FACTOR = 2"}.items():
        (package / f"kernels/tiny_{name}.py").write_text(text)
    assert call(package) == "20 1.0 compiled 2"
    return package


@pytest.fixture
def package(compiled):
    """The copy with both signatures cached, put back as it was after each test."""
    files = [*cached_files(compiled), compiled / "kernels/tiny_constants.py"]
    contents = {file: file.read_bytes() for file in files}
    yield compiled
    for file, content in contents.items():
        file.write_bytes(content)


def test_an_upgrade_of_what_a_kernel_calls_compiles_it_again(package):
    (package / "kernels/tiny_constants.py").write_text("FACTOR = 3")
    assert call(package) == "30 1.5 compiled 2"


def test_damaged_files_are_replaced(package):
    truncated, blanked = cached_files(package)
    truncated.write_bytes(truncated.read_bytes()[:100])
    content = blanked.read_bytes()
    blanked.write_bytes(content[:400] + bytes(200) + content[600:])
    assert call(package) == "20 1.0 compiled 2"
    assert call(package) == "20 1.0 compiled 0"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_during_an_upgrade_leaves_no_old_code_in_use(package):
    (package / "kernels/tiny_constants.py").write_text("FACTOR = 3")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert call(package, full) == "30 1.5 compiled 2"
    assert call(package) == "30 1.5 compiled 2"
