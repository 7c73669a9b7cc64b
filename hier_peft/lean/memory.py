"""The memory that a Lean process holds for itself. Its libraries are mapped files, which all processes share."""

import ctypes
import sys

import psutil

_FOOTPRINT, _FIELDS = 9, 12
"""The place of `ri_phys_footprint` in macOS's `rusage_info_v0`, and the length of that, in 64-bit words."""


def private_megabytes(pid: int) -> float:
    """0 for a process that has ended."""
    if sys.platform == "darwin":  # There, psutil counts the mapped files too, or needs root.
        usage = (ctypes.c_uint64 * _FIELDS)()
        ctypes.CDLL(None).proc_pid_rusage(pid, 0, usage)
        return usage[_FOOTPRINT] / 2**20
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.NoSuchProcess:
        return 0.0
    return (memory.rss - memory.shared) / 2**20
