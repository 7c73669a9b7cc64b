"""`hier_peft.fill`: search the `sorry`s of Lean files where they stand, and put the proofs in."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.errors import HierPeftError, require_counts
from hier_peft.files import NamesPath, PathLike, as_path, digest
from hier_peft.filling.filler import HoleResult, Status
from hier_peft.filling.folder import FillFolder
from hier_peft.filling.patch import LeanText
from hier_peft.filling.run import MAY_BE_HOLE, FillRun
from hier_peft.generation.settings import DEFAULT_BATCH_SIZE
from hier_peft.generation.sources import Model, TacticSource
from hier_peft.lean import find_toolchain
from hier_peft.lean.defaults import default_workers
from hier_peft.lean.projects import project_around
from hier_peft.lean.toolchain import cache_folder
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.proving.found_steps import in_file, is_benchmark_file, marked
from hier_peft.proving.lean_files import files_below
from hier_peft.proving.settings import BEST_FIRST, DEFAULT_K, WHOLE_PROOF, SearchSettings

REPORT_FORMAT_VERSION = 1


@dataclass
class FillOutcome(NamesPath):
    """What `fill` did. As a path it is the file of the steps that were found, so `train` takes it."""

    output: Path
    steps: int = 0
    """How many that file has."""
    holes: list[HoleResult] = field(default_factory=list)
    diff: str = ""
    root: Path = Path()
    """The folder in which `git apply` takes the diff."""
    written: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be got through or written, and for each search that the machine cut short."""

    def count(self, status: Status) -> int:
        return sum(hole.status == status for hole in self.holes)

    def to_dict(self) -> dict[str, Any]:
        """What `hier-peft fill --json` prints."""
        holes = [
            {key: value for key, value in vars(hole).items() if key not in ("edit", "steps")}
            | {"text": hole.edit and hole.edit.text}
            for hole in self.holes
        ]
        return {
            "format_version": REPORT_FORMAT_VERSION,
            **{status.value: self.count(status) for status in Status},
            **{"holes": holes, "diff": self.diff, "root": str(self.root), "written": self.written},
            **{"errors": self.errors, "steps": self.steps, "steps_file": str(self.output)},
        }


def fill(
    paths: PathLike | Sequence[PathLike],
    *,
    write: bool = False,
    output: PathLike | None = None,
    project: PathLike | None = None,
    model: "Model | None" = None,
    tactics: PathLike | Sequence[str] | None = None,
    server: str | None = None,
    tokenizer: PathLike | None = None,
    prompt_format: str | None = None,
    base_model: PathLike | None = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
    server_timeout: float = 300,
    server_retries: int = 4,
    strategy: str = BEST_FIRST,
    k: int | None = None,
    attempts: int | None = None,
    samples: int | None = None,
    expansions: int = SearchSettings.expansions,
    time_limit: float = SearchSettings.time_limit,
    tactic_timeout: float = SearchSettings.tactic_timeout,
    decoding: str | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_new_tokens: int | None = None,
    normalize_length: bool = False,
    seed: int = 0,
    workers: int | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    memory_limit: int = DEFAULT_MEMORY_LIMIT_MB,
) -> FillOutcome:
    """Search for a proof of each `sorry` or `admit` in Lean files. The same call resumes one that was interrupted.

    Args:
        paths: Lean files, folders or Lake projects.
        write: Change the files. Otherwise they stay as they are, and the result has a diff.
        output: The folder for the run's progress and the steps that it finds. By default it is one in our cache.
        project: The Lake project that has the imports. By default it is the one around each file.
        model, tactics, server: Where candidates come from, as in `prove_all`.
        tokenizer, prompt_format, base_model, dtype, trust_remote_code: How the model is loaded, as there.
        server_timeout, server_retries: How long a server is waited for, as there.
        strategy, k, attempts, samples, expansions, time_limit, tactic_timeout: The search for each hole, as there.
        decoding, temperature, top_p, max_new_tokens, normalize_length, seed: How candidates are drawn, as there.
        workers, batch_size, memory_limit: The use of the machine, as there.

    Returns:
        The `holes`, each with its `status`, and the `diff`.

    Example:
        >>> hier_peft.fill("MyProject/", model="runs/mine", write=True).count("proved")
    """
    given = dict(locals())
    require_counts(workers=workers, batch_size=batch_size)
    if strategy == WHOLE_PROOF:
        raise HierPeftError("A hole has a goal and no statement, so `fill` takes best-first or sampling as --strategy.")
    source = TacticSource.from_keywords(given)
    settings = SearchSettings.from_keywords(given, k, source.list_length or DEFAULT_K, source.has_beam)
    roots = [as_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    texts = [text for text in map(LeanText, _files(roots)) if MAY_BE_HOLE.search(text.text)]
    folder = FillFolder(as_path(output) if output else cache_folder() / "fill" / digest(*map(Path.resolve, roots)))
    outcome = FillOutcome(folder.steps_path, root=_diff_root([text.path for text in texts]))
    toolchain_of = functools.cache(find_toolchain)
    toolchains = [toolchain_of(as_path(project) if project else project_around(text.path)) for text in texts]
    with folder.claimed():
        run = FillRun(source.generator, settings, folder, memory_limit) if texts else None
        found = run.fill_all(texts, toolchains, workers or default_workers()) if run else []
        outcome.errors += run.machine_faults if run else []
        outcome.holes = [hole for holes in found if not isinstance(holes, str) for hole in holes]
        outcome.steps = folder.add_steps(
            [
                in_file(marked(rows, is_benchmark_file(Path(hole.file))), hole.file)
                for hole in outcome.holes
                if hole.status == Status.PROVED
                for rows in hole.steps
            ]
        )
        # Only now, since Lake would call the imports of a later file out of date.
        for text, holes in zip(texts, found, strict=True):
            _hand_over(text, holes, write, outcome)
    return outcome


def _files(roots: list[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for root in roots:
        if not root.exists():
            raise HierPeftError(f"{root}: no such file or folder.")
        found = files_below(root) if root.is_dir() else [root] * (root.suffix.lower() == ".lean")
        if not found:
            raise HierPeftError(f"{root}: not a .lean file, and not a folder with one.")
        files |= {file.resolve(): file for file in found if file.resolve() not in files}
    if not files:
        raise HierPeftError("Name at least one Lean file, folder or Lake project to fill.")
    return list(files.values())


def _diff_root(files: list[Path]) -> Path:
    """`git apply` takes no path that leaves the folder it runs in."""
    paths = [file.resolve() for file in files]
    if all(path.is_relative_to(Path.cwd()) for path in paths):
        return Path.cwd()
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return project_around(common) or common


def _hand_over(text: LeanText, holes: list[HoleResult] | str, write: bool, outcome: FillOutcome) -> None:
    if isinstance(holes, str):
        outcome.errors.append(holes)
    elif edits := [hole.edit for hole in holes if hole.edit]:
        try:
            text.require_unchanged()
            if write:
                text.write(edits)
                outcome.written.append(str(text.path))
            outcome.diff += text.diff(edits, text.path.resolve().relative_to(outcome.root).as_posix())
        except HierPeftError as error:
            outcome.errors.append(str(error))
            for hole in holes:
                if hole.edit:
                    hole.leave("a proof was found, but its file was left alone")
