import io
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet

import leastwise as lw
from leastwise.data.files import cells, text
from leastwise.data.streams import Request


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("label", ["€", "£", "°C", "µg", "Süd"])
@pytest.mark.parametrize("rows_before", [1, 50_000])
def test_one_rare_character_decides_the_encoding(encoding, label, rows_before):
    content = "g,y\n" + "usd,1\n" * rows_before + f"{label},3\n"
    fit = lw.ols("y ~ 0 + g", io.BytesIO(content.encode(encoding)))
    assert fit[f"g[{label}]"] == pytest.approx(3)


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    x, path = np.arange(100.0), tmp_path / "data.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    parquet.write_table(pa.table({"x": x, "y": 2 * x}), path, **options)
    assert lw.ols("y ~ x", path)["x"] == pytest.approx(2)
    content = bytearray(path.read_bytes())
    content[content.index(x[37:39].tobytes()) + 7] ^= 1
    path.write_bytes(content)
    with pytest.raises(lw.InputError, match=r"data\.parquet cannot be read.*checksum"):
        lw.ols("y ~ x", path)


def test_a_wide_file_is_read_in_few_chunks_and_without_inference(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**10)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    monkeypatch.delattr(cells, "infer")
    values = np.random.default_rng(0).integers(0, 3, (20, 500))
    names = ["y", *(f"x{j}" for j in range(499))]
    content = "\n".join(",".join(map(str, row)) for row in [names, *values, ["NA"] * 500])
    stream = lw.scan(io.StringIO(content)).stream(names)
    assert len(list(stream.batches(Request(names)))) == 1
    assert_allclose(
        lw.ridge("y ~ .", stream, alpha=1).coef, lw.ridge(values[:, 1:], values[:, 0], alpha=1).coef
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_wait_for_standard_input(tmp_path):
    code = "import leastwise as lw; lw.scan('-'); import polars; lw.ols('y ~ x', '-')"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("leastwise-*/input0")):
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
