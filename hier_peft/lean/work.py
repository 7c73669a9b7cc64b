"""`Work`: the seconds that a process has worked. All limits count these, so a busy machine only takes longer."""

import time

import psutil

_ASLEEP_SECONDS = 0.25
"""A process that wants a core gets some of one within this time."""


class Work:
    """CPU time from now on, plus each stretch with none, in which the process slept or waited for another program."""

    def __init__(self, process: psutil.Process) -> None:
        self.seconds = 0.0
        """As they were last read."""
        self._process, self._last_change = process, time.monotonic()
        self._cpu_seconds = self._cpu_seconds_or(0.0)

    def read(self) -> float:
        now, cpu_seconds = time.monotonic(), self._cpu_seconds_or(self._cpu_seconds)
        if cpu_seconds > self._cpu_seconds:
            self.seconds += cpu_seconds - self._cpu_seconds
            self._cpu_seconds, self._last_change = cpu_seconds, now
        elif now - self._last_change > _ASLEEP_SECONDS:
            self.seconds += now - self._last_change
            self._last_change = now
        return self.seconds

    def _cpu_seconds_or(self, last_known: float) -> float:
        try:
            times = self._process.cpu_times()
        except psutil.NoSuchProcess:  # The end of its pipes will show that.
            return last_known
        return times.user + times.system
