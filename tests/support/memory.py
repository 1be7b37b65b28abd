"""Watching and capping the memory of a server's processes. Both need Linux."""

import re
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

MEBIBYTE = 1024 * 1024

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")


def _bytes(pid, field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cap_memory(process, more_bytes):
    """Beyond this, an allocation fails. Operating-system threads' stacks count too."""
    most = _bytes(process.pid, "VmData") + more_bytes
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (most, most))


@contextmanager
def peaking_below(more_bytes, *processes):
    before = {}
    for process in processes:
        # This sets the peak back to the present size.
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        before[process.pid] = _bytes(process.pid, "VmRSS")
    yield
    assert max(_bytes(pid, "VmHWM") - size for pid, size in before.items()) < more_bytes
