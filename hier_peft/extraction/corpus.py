"""Many Lean files and rows to one data set: extracted in parallel and resumably, and split by theorem."""

import contextlib
import hashlib
import itertools
import json
import os
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from hier_peft.data.held_out import MARK
from hier_peft.data.step_rows import STEPS_FORMAT_VERSION
from hier_peft.errors import HierPeftError
from hier_peft.extraction.outputs import Extraction, Outputs
from hier_peft.extraction.rows import RowBatch, RowExtractor
from hier_peft.files import json_line, locked, replacing, write_whole, writing
from hier_peft.lean.build import build_program
from hier_peft.lean.steps import FileSteps, extract_file
from hier_peft.lean.theorems import FileTheorem, Statement, Theorem, held_out_row, locate
from hier_peft.lean.toolchain import Toolchain
from hier_peft.terminal import note, progress


@dataclass(frozen=True)
class LeanFile:
    """`label` names the file in steps and messages; `locator` finds it again as a `FileTheorem.path`."""

    path: Path
    label: str
    locator: str


Job = LeanFile | RowBatch
"""What is extracted, saved and resumed as one."""


def find_files(paths: Sequence[str | Path], toolchain: Toolchain) -> list[LeanFile]:
    """The Lean files in `paths`, each once. A path that is not here may be one in Lean's own library, like `Init`."""
    found: dict[Path, LeanFile] = {}
    for given in map(Path, paths):
        root = locate(given, [Path(), toolchain.project, toolchain.sources])
        files = sorted(lean_files_below(root)) if root.is_dir() else [root]
        if not files:
            raise HierPeftError(f"{given}: no .lean files in this folder.")
        for file in files:
            if file.suffix != ".lean":
                raise HierPeftError(f"{file}: not a .lean file.")
            found.setdefault(file.resolve(), _describe(file, toolchain))
    return list(found.values())


def names_lean_files(path: str, toolchain: Toolchain) -> bool:
    """Whether the path is one for `find_files`, and not a data set."""
    if Path(path).suffix == ".lean":
        return True
    try:
        root = locate(Path(path), [Path(), toolchain.project, toolchain.sources])
    except HierPeftError:
        return False
    return root.is_dir() and any(lean_files_below(root))


def lean_files_below(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        # `.lake` holds the project's dependencies.
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            if name.endswith(".lean") and name != "lakefile.lean" and not name.startswith("."):
                yield Path(folder, name)


def _describe(file: Path, toolchain: Toolchain) -> LeanFile:
    path = file.resolve()
    for root in (toolchain.sources, toolchain.project):
        if root is not None and path.is_relative_to(root):
            return LeanFile(path, str(path.relative_to(root)), str(path.relative_to(root)))
    return LeanFile(path, str(file), str(path))


def extract_corpus(
    jobs: Sequence[Job],
    toolchain: Toolchain,
    outputs: Outputs,
    workers: int,
    timeout: float,
    memory_limit_mb: int,
    trusts_rows: bool,
) -> Extraction:
    """Do `jobs` and write their steps in order. Finished ones wait in `outputs.parts` until all have succeeded."""
    extraction = Extraction(
        outputs.steps, sum(isinstance(job, LeanFile) for job in jobs), rows=sum(map(_row_count, jobs))
    )
    lock = outputs.parts / "lock"
    with locked(lock, if_busy=f"Another extraction is writing {outputs.steps}."):
        build = f"{build_program(toolchain).name} {trusts_rows}"
        parts = {job: outputs.parts / f"{_fingerprint(job, build)}.json" for job in jobs}
        pending = []
        for job in jobs:
            if parts[job].exists() and not _load(parts[job]).errors:
                extraction.resumed_files += isinstance(job, LeanFile)
                extraction.resumed_rows += _row_count(job)
            else:
                pending.append(job)
        said: set[str] = set()  # Every batch of a data set would report the same missing import.
        with (
            contextlib.closing(
                _extract_all(pending, toolchain, workers, timeout, memory_limit_mb, trusts_rows)
            ) as results,
            progress("Extracting", sum(_row_count(job) or 1 for job in pending)) as advance,
        ):
            for job, result in results:
                write_whole(parts[job], json.dumps(vars(result)))
                if result.errors and result.errors[0] not in said:
                    said.add(result.errors[0])
                    more = f"\n(and {len(result.errors) - 1} more in this file)" if result.errors[1:] else ""
                    note(f"error: {result.errors[0]}{more}")
                advance(_row_count(job) or 1)
        with contextlib.suppress(_WouldLoseTheorems):
            _write(((job, _load(parts[job])) for job in jobs), outputs, extraction, toolchain.project)
        # After a failure they stay, so that the same command tries only the failed files again.
        if not extraction.errors:
            for file in (lock, *outputs.parts.glob(f"{'[0-9a-f]' * 32}.json")):
                file.unlink()
            with contextlib.suppress(OSError):  # It may hold a file of the user's.
                outputs.parts.rmdir()
    return extraction


class _WouldLoseTheorems(Exception):
    """It leaves the block in which the outputs are drafted, and so drops the drafts."""


def _row_count(job: Job) -> int:
    return len(job.rows) if isinstance(job, RowBatch) else 0


def _fingerprint(job: Job, build: str) -> str:
    digest = hashlib.sha256(os.fsencode(f"{STEPS_FORMAT_VERSION}\n{build}\n{job.label}\n"))
    if isinstance(job, RowBatch):
        digest.update(ascii(job.rows).encode())
    else:
        # An unreadable file is reported when its turn comes.
        with contextlib.suppress(OSError), job.path.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:32]


def _load(part: Path) -> FileSteps:
    return FileSteps(**json.loads(part.read_text(encoding="utf-8")))


def _extract_all(
    jobs: Sequence[Job], toolchain: Toolchain, workers: int, timeout: float, memory_limit_mb: int, trusts_rows: bool
) -> Generator[tuple[Job, FileSteps], None, None]:
    stop = threading.Event()
    # A thread keeps its process from batch to batch, and with it the header that is loaded.
    extractors: dict[int, RowExtractor] = defaultdict(
        lambda: RowExtractor(toolchain, timeout, memory_limit_mb, stop, trusts_rows)
    )

    def extract(job: Job) -> tuple[Job, FileSteps]:
        if isinstance(job, RowBatch):
            return job, extractors[threading.get_ident()].extract(job)
        return job, extract_file(job.path, job.label, toolchain, timeout, memory_limit_mb, stop)

    pool = ThreadPoolExecutor(workers)
    try:
        # Given no list to keep, `as_completed` lets go of each result once it is saved.
        for future in as_completed(pool.submit(extract, job) for job in jobs):
            yield future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        for extractor in extractors.values():
            extractor.close()


def _write(
    results: Iterator[tuple[Job, FileSteps]], outputs: Outputs, extraction: Extraction, project: Path | None
) -> None:
    held: set[Theorem] = set()
    missing = outputs.earlier_theorems()
    with contextlib.ExitStack() as stack:
        kept = stack.enter_context(replacing(outputs.steps))
        if outputs.held_out_share:
            held_steps = stack.enter_context(replacing(outputs.held_out_steps))
            held_theorems = stack.enter_context(replacing(outputs.held_out_theorems))
        for job, result in results:
            extraction.skipped.update(result.skipped)
            extraction.rejected += result.rejected
            extraction.nested_steps += sum(step["block"] > 0 for step in result.steps)
            if result.errors:
                extraction.errors[job.label] = result.errors
            for _, group in itertools.groupby(result.steps, itemgetter("theorem", "file", "line")):
                steps = list(group)
                missing.discard(steps[0]["theorem"])
                if outputs.holds_out(steps[0]["theorem"]):
                    # A data set may have several proofs of one theorem, and a search should meet it once.
                    if (theorem := _theorem_of(steps[0], job)) not in held:
                        held.add(theorem)
                        held_theorems.write(json_line(held_out_row(theorem, project, outputs.held_out_theorems)))
                    held_steps.writelines(json_line(step | {MARK: True}) for step in steps)
                    extraction.held_out_steps += len(steps)
                else:
                    kept.writelines(map(json_line, steps))
                    extraction.theorems += 1
                    extraction.steps += len(steps)
        extraction.held_out_theorems = len(held)
        if missing and (extraction.has_failed or not extraction.steps + extraction.held_out_steps):
            extraction.kept_earlier_output = True
            note(f"{outputs.steps} stays as it was: it has {len(missing):,} theorems that this run did not give.")
            raise _WouldLoseTheorems
        # Before the new steps are there, so that no interruption leaves these beside them.
        for stale in outputs.stale_files():
            with writing(stale):
                stale.unlink()
            note(f"Removed {stale}, which an earlier extraction wrote: its theorems are no longer held out.")


def _theorem_of(first_step: dict[str, Any], job: Job) -> Theorem:
    if isinstance(job, RowBatch):
        return Statement(first_step["theorem"], first_step["declaration"], first_step["header"])
    return FileTheorem(first_step["theorem"], job.locator, first_step["line"], tuple(first_step["proof"]))
