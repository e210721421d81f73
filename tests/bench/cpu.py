"""CPU time of a server's processes, by role."""

import ctypes
import time
from contextlib import suppress

WEB, BACKGROUND, DATABASE = ROLES = ("Web", "Background", "Database")

_libc = ctypes.CDLL(None)


def read_cpu_times(node):
    """Return CPU seconds by `(role, pid)`. psutil's 10 ms resolution is too coarse for a round."""
    times, clock_id = {}, ctypes.c_int()
    for pid, role in node.get_process_roles().items():
        if _libc.clock_getcpuclockid(pid, ctypes.byref(clock_id)) == 0:
            with suppress(OSError):  # The process has just exited.
                times[role, pid] = time.clock_gettime(clock_id.value)
    return times


def subtract_cpu_times(end_times, start_times):
    """Return the CPU seconds of each role between two results of `read_cpu_times`."""
    seconds = dict.fromkeys(ROLES, 0)
    for (role, pid), end_time in end_times.items():
        seconds[role] += end_time - start_times.get((role, pid), 0)
    return seconds
