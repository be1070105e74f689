"""A container's limits, read from mock cgroup files."""

import sys

import numpy as np
import proclimits
import pytest
from proclimits import _cgroup

import leastwise as lw
from leastwise.support import threads

LIMIT = str(500 * 10**6)
LAYOUTS = {
    "v2": (
        "0::/pod/job",
        "cgroup2 cgroup2 rw",
        {
            "cgroup.controllers": "cpu memory",
            "cpu.max": "50000 100000",
            "memory.max": LIMIT,
            "memory.current": "0",
            "memory.stat": "inactive_file 0",
        },
    ),
    "v1": (
        "1:cpu,memory:/pod/job",
        "cgroup cgroup rw,cpu,memory",
        {
            "cpu.cfs_quota_us": "50000",
            "cpu.cfs_period_us": "100000",
            "memory.limit_in_bytes": LIMIT,
            "memory.usage_in_bytes": "0",
            "memory.stat": "total_inactive_file 0",
        },
    ),
}


def forget_limits():
    proclimits.clear_cache()
    threads._container_cores.cache_clear()


@pytest.fixture(params=[(v, level) for v in LAYOUTS for level in ("pod", "pod/job")], ids=str)
def container(request, tmp_path, monkeypatch):
    """Half a core and 0.5 GB, set on the process's own group or on the one above it."""
    version, level = request.param
    membership, filesystem, files = LAYOUTS[version]
    (tmp_path / "pod/job").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / level / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 / {tmp_path} rw - {filesystem}\n")
    monkeypatch.setattr(_cgroup, "_PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr(_cgroup, "_PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    forget_limits()
    yield
    forget_limits()


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
def test_a_containers_limits_are_obeyed(container):
    assert threads.thread_count() == 1
    with pytest.raises(lw.InputError, match=r"about 0\.7 GB, and this process is limited to 0\.5"):
        lw.ols(np.broadcast_to(1.0, (3000, 3000)), np.ones(3000))
