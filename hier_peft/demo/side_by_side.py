"""Run the demo's arms at once, each in a process with its share of the cores: a model this small cannot use more."""

import multiprocessing
import os
import queue
import signal
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from hier_peft.demo.settings import Arm, ArmResult
from hier_peft.errors import HierPeftError
from hier_peft.terminal import as_command

_MAX_THREADS = 4


def run_side_by_side(
    arms: Mapping[str, Arm], cores: int, on_progress: Callable[[str, str, int, int], None]
) -> dict[str, ArmResult]:
    """`on_progress` gets an arm's name, its stage, how much of that is done, and its size."""
    context = multiprocessing.get_context("spawn")
    messages = context.Queue()
    threads = min(max(cores // len(arms), 1), _MAX_THREADS)
    processes = {
        name: context.Process(target=_work, args=(name, arm, threads, messages), daemon=True)
        for name, arm in arms.items()
    }
    results: dict[str, ArmResult] = {}
    try:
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
            if isinstance(message, ArmResult):
                results[name] = message
            else:
                on_progress(name, *message)
        for process in processes.values():
            process.join()
    finally:
        for process in filter(multiprocessing.process.BaseProcess.is_alive, processes.values()):
            process.kill()
    return results


def _work(name: str, arm: Arm, threads: int, messages: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    os.environ["OMP_NUM_THREADS"] = str(threads)
    # One GPU is plenty, and on several the recipe would restart itself under torchrun.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    parent = multiprocessing.parent_process()

    def report(*progress: Any) -> None:
        if parent is not None and not parent.is_alive():
            os._exit(1)
        messages.put((name, progress))

    try:
        from hier_peft.demo.arm import run_arm

        with as_command():
            try:
                messages.put((name, run_arm(arm, report)))
            except HierPeftError as error:
                messages.put((name, HierPeftError(str(error))))
    except Exception:
        messages.put((name, RuntimeError(traceback.format_exc())))
