"""Many Lean files and rows to one data set: extracted in parallel and resumably, and split by theorem."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from hier_peft.data.step_rows import STEPS_FORMAT_VERSION
from hier_peft.errors import HierPeftError
from hier_peft.files import json_line, locked, replacing, write_whole
from hier_peft.lean.build import program_path
from hier_peft.lean.extraction import DEFAULT_TIMEOUT, FileSteps, extract_file
from hier_peft.lean.rows import RowBatch, RowExtractor
from hier_peft.lean.theorems import FileTheorem, Statement, Theorem, held_out_row, locate
from hier_peft.lean.toolchain import Toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB


@dataclass(frozen=True)
class LeanFile:
    """`label` names the file in steps and messages; `locator` finds it again as a `FileTheorem.path`."""

    path: Path
    label: str
    locator: str


Job = LeanFile | RowBatch
"""What is extracted, saved and resumed as one."""


@dataclass(frozen=True)
class Outputs:
    """Where the steps go. Each theorem is held out with probability `held_out_share`, by a hash of its name."""

    steps: Path
    held_out_share: float = 0.0
    seed: int = 0

    @property
    def held_out_steps(self) -> Path:
        return self.steps.with_name(f"{self.steps.stem}.held_out.jsonl")

    @property
    def held_out_theorems(self) -> Path:
        return self.steps.with_name(f"{self.steps.stem}.theorems.jsonl")

    def would_replace(self, path: Path) -> bool:
        return path.resolve() in (file.resolve() for file in (self.steps, self.held_out_steps, self.held_out_theorems))

    @property
    def parts(self) -> Path:
        return self.steps.with_name(f"{self.steps.name}.parts")

    def holds_out(self, theorem: str) -> bool:
        digest = hashlib.sha256(f"{self.seed} {theorem}".encode()).digest()
        return int.from_bytes(digest[:8]) < self.held_out_share * 2**64


@dataclass
class Extraction:
    files: int = 0
    resumed_files: int = 0
    rows: int = 0
    resumed_rows: int = 0
    theorems: int = 0
    steps: int = 0
    held_out_theorems: int = 0
    held_out_steps: int = 0
    nested_steps: int = 0
    """Those, held out or not, that have no proof so far."""
    skipped: Counter[str] = field(default_factory=Counter)
    errors: dict[str, list[str]] = field(default_factory=dict)
    rejected: list[str] = field(default_factory=list)


def find_files(paths: Sequence[str | Path], toolchain: Toolchain) -> list[LeanFile]:
    """The Lean files in `paths`, each once. A path that is not here may be one in Lean's own library, like `Init`."""
    found: dict[Path, LeanFile] = {}
    for given in map(Path, paths):
        root = locate(given, [Path(), toolchain.project, toolchain.sources])
        files = sorted(_lean_files_below(root)) if root.is_dir() else [root]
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
    return root.is_dir() and any(_lean_files_below(root))


def _lean_files_below(root: Path) -> Iterator[Path]:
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
    files: Sequence[Job],
    toolchain: Toolchain,
    outputs: Outputs,
    workers: int = 1,
    timeout: float = DEFAULT_TIMEOUT,
    memory_limit_mb: int = DEFAULT_MEMORY_LIMIT_MB,
    on_file: Callable[[Job, FileSteps], None] = lambda file, result: None,
) -> Extraction:
    """Extract `files` and write them in their order. Finished files wait in `outputs.parts` until all are done."""
    if outputs.steps.is_dir() or outputs.steps.suffix == ".lean":
        raise HierPeftError(f"{outputs.steps}: the output must be a file for JSON Lines, such as steps.jsonl.")
    with locked(outputs.parts / "lock", if_busy=f"Another extraction is writing {outputs.steps}."):
        build = program_path(toolchain).name
        parts = {file: outputs.parts / f"{_fingerprint(file, build)}.json" for file in files}
        pending, summary = [], Extraction(files=sum(isinstance(file, LeanFile) for file in files))
        summary.rows = sum(map(_row_count, files))
        for file in files:
            if parts[file].exists() and not (earlier := _load(parts[file])).errors:
                summary.resumed_files += isinstance(file, LeanFile)
                summary.resumed_rows += _row_count(file)
                on_file(file, earlier)
            else:
                pending.append(file)
        with contextlib.closing(_extract_all(pending, toolchain, workers, timeout, memory_limit_mb)) as results:
            for file, result in results:
                write_whole(parts[file], json.dumps(vars(result)))
                on_file(file, result)
        _write(((file, _load(parts[file])) for file in files), outputs, summary)
        # After a failure they stay, so that the same command tries only the failed files again.
        if not summary.errors:
            shutil.rmtree(outputs.parts)
    return summary


def _row_count(part: Job) -> int:
    return len(part.rows) if isinstance(part, RowBatch) else 0


def _fingerprint(part: Job, build: str) -> str:
    digest = hashlib.sha256(os.fsencode(f"{STEPS_FORMAT_VERSION}\n{build}\n{part.label}\n"))
    if isinstance(part, RowBatch):
        digest.update(ascii(part.rows).encode())
    else:
        # An unreadable file is reported when its turn comes.
        with contextlib.suppress(OSError), part.path.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:32]


def _load(part: Path) -> FileSteps:
    return FileSteps(**json.loads(part.read_text(encoding="utf-8")))


def _extract_all(
    parts: Sequence[Job], toolchain: Toolchain, workers: int, timeout: float, memory_limit_mb: int
) -> Generator[tuple[Job, FileSteps], None, None]:
    stop = threading.Event()
    # A thread keeps its process from batch to batch, and with it the header that is loaded.
    extractors: dict[int, RowExtractor] = defaultdict(lambda: RowExtractor(toolchain, timeout, memory_limit_mb, stop))

    def extract(part: Job) -> tuple[Job, FileSteps]:
        if isinstance(part, RowBatch):
            return part, extractors[threading.get_ident()].extract(part)
        return part, extract_file(part.path, part.label, toolchain, timeout, memory_limit_mb, stop)

    pool = ThreadPoolExecutor(workers)
    try:
        # Given no list to keep, `as_completed` lets go of each result once it is saved.
        for future in as_completed(pool.submit(extract, part) for part in parts):
            yield future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        for extractor in extractors.values():
            extractor.close()


def _write(results: Iterator[tuple[Job, FileSteps]], outputs: Outputs, summary: Extraction) -> None:
    held: set[Theorem] = set()
    with contextlib.ExitStack() as stack:
        kept = stack.enter_context(replacing(outputs.steps))
        if outputs.held_out_share:
            held_steps = stack.enter_context(replacing(outputs.held_out_steps))
            held_theorems = stack.enter_context(replacing(outputs.held_out_theorems))
        for part, result in results:
            summary.skipped.update(result.skipped)
            summary.rejected += result.rejected
            summary.nested_steps += sum(step["block"] > 0 for step in result.steps)
            if result.errors:
                summary.errors[part.label] = result.errors
            for _, group in itertools.groupby(result.steps, itemgetter("theorem", "file", "line")):
                steps = list(group)
                if outputs.holds_out(steps[0]["theorem"]):
                    # A data set may have several proofs of one theorem, and a search should meet it once.
                    if (theorem := _theorem_of(steps[0], part)) not in held:
                        held.add(theorem)
                        held_theorems.write(json_line(held_out_row(theorem)))
                    held_steps.writelines(map(json_line, steps))
                    summary.held_out_steps += len(steps)
                else:
                    kept.writelines(map(json_line, steps))
                    summary.theorems += 1
                    summary.steps += len(steps)
    summary.held_out_theorems = len(held)


def _theorem_of(first_step: dict[str, Any], part: Job) -> Theorem:
    if isinstance(part, RowBatch):
        return Statement(first_step["theorem"], first_step["declaration"], first_step["header"])
    return FileTheorem(first_step["theorem"], part.locator, first_step["line"], tuple(first_step["proof"]))
