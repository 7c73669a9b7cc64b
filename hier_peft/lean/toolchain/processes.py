"""Child processes that cannot outlive us."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class ProcessGroup:
    """A process group that ends with `kill()`, or when this interpreter dies in any way.

    Its leader is a shell that waits on a pipe from us, and kills the group when the pipe closes. We reap the leader
    only after the kill, so the group's id cannot have passed to a stranger.
    """

    def __init__(self) -> None:
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self._members: list[subprocess.Popen[Any]] = []

    def start(self, command: Sequence[str | Path], **settings: Any) -> subprocess.Popen[Any]:
        member = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=self._guard.pid, **settings)
        self._members.append(member)
        return member

    def kill(self) -> None:
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
        for member in self._members:
            member.wait()
        self._guard.communicate()


def run_to_end(
    command: Sequence[str | Path], environment: Mapping[str, str], folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """`subprocess.run`, in a group that cannot outlive us."""
    group = ProcessGroup()
    try:
        pipe = subprocess.PIPE
        child = group.start(
            command, env=environment, cwd=folder, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace"
        )
        output, errors = child.communicate()
    finally:
        group.kill()
    return subprocess.CompletedProcess(command, child.returncode, output, errors)
