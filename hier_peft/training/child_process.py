"""Start a recipe, or another job that saves when it is told to stop, in a process of its own."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hier_peft.common.errors import Stopped
from hier_peft.common.terminal import handling_stop_signals


def torchrun(ranks: int) -> list[str]:
    """Python's arguments for running the script after them on this many processes."""
    return ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={ranks}"]


def run_python(arguments: Sequence[str | Path], **streams: Any) -> int:
    """The exit status. After Ctrl-C or SIGTERM the process is waited for, and then `Stopped` is raised."""
    child = subprocess.Popen([sys.executable, *arguments], **streams)
    received: list[int] = []

    def pass_on(number: int) -> None:
        received.append(number)
        if number != signal.SIGINT:  # The terminal has sent that to the child already.
            child.send_signal(number)

    with handling_stop_signals(pass_on):
        status = child.wait()
    if received:
        raise Stopped(received[0])
    return status
