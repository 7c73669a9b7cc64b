"""Run the demo's arms at once, each in a process with its share of the cores: a model this small cannot use more."""

import multiprocessing
import os
import queue
import signal
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import as_command, progress_bars, progress_listeners
from hier_peft.lean.pool import own_cores

_MAX_THREADS = 4
Arm = Callable[[], dict[str, Any]]


def run_side_by_side(arms: Mapping[str, Arm]) -> list[dict[str, Any]]:
    """The results in the arms' order. Each arm has a progress bar under its name."""
    context = multiprocessing.get_context("spawn")
    messages, bars = context.Queue(), progress_bars()
    tasks = {name: bars.add_task(f"{name}: loading", total=None) for name in arms}
    threads = min(max(own_cores() // len(arms), 1), _MAX_THREADS)
    processes = {
        name: context.Process(target=_work, args=(name, arm, threads, messages), daemon=True)
        for name, arm in arms.items()
    }
    results: dict[str, dict[str, Any]] = {}
    try:
        bars.start()
        for process in processes.values():
            process.start()
        while len(results) < len(arms):
            try:
                name, message = messages.get(timeout=1)
            except queue.Empty:
                for name, process in processes.items():
                    if process.exitcode:
                        raise HierPeftError(f"The run {name!r} ended with status {process.exitcode}.") from None
                continue
            if isinstance(message, Exception):
                raise message
            if isinstance(message, dict):
                results[name] = message
            else:
                stage, done, total = message
                bars.update(tasks[name], description=f"{name}: {stage}", completed=done, total=total)
        for process in processes.values():
            process.join()
    finally:
        bars.stop()
        for process in filter(multiprocessing.process.BaseProcess.is_alive, processes.values()):
            process.kill()
    return [results[name] for name in arms]


def _work(name: str, arm: Arm, threads: int, messages: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    os.environ["OMP_NUM_THREADS"] = str(threads)
    # One GPU is plenty, and on several each run would start a process for each.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    parent = multiprocessing.parent_process()

    def report(*progress: Any) -> None:
        if parent is not None and not parent.is_alive():
            os._exit(1)
        messages.put((name, progress))

    progress_listeners.append(report)
    with as_command():
        try:
            messages.put((name, arm()))
        except HierPeftError as error:
            messages.put((name, HierPeftError(str(error))))
        except Exception:
            messages.put((name, RuntimeError(traceback.format_exc())))
