"""What the jobs that run Lean assume when they are not told."""

import os
from pathlib import Path

from hier_peft.lean.toolchain import is_project

MAX_DEFAULT_WORKERS = 8


def project_around(path: Path) -> Path | None:
    # A path that is not here names a benchmark, or a part of Lean's own library.
    folders = [path.resolve(), *path.resolve().parents] if path.exists() else []
    return next((folder for folder in folders if is_project(folder)), None)


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), MAX_DEFAULT_WORKERS), 1)
