"""`hier_peft.extract`: Lean proofs to training steps."""

import os
from collections.abc import Sequence
from pathlib import Path

from hier_peft.data.layouts import Columns
from hier_peft.errors import HierPeftError, require_counts
from hier_peft.extraction.corpus import Job, extract_corpus, find_files, names_lean_files
from hier_peft.extraction.outputs import Extraction, Outputs
from hier_peft.extraction.rows import ProofRow, in_batches, read_proof_rows
from hier_peft.files import PathLike, as_name, as_path
from hier_peft.lean.defaults import default_workers
from hier_peft.lean.projects import project_around
from hier_peft.lean.steps import DEFAULT_TIMEOUT
from hier_peft.lean.toolchain import find_toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.sources.download import local_source
from hier_peft.sources.files import DATA_SUFFIXES
from hier_peft.sources.report import Report
from hier_peft.terminal import note


def extract(
    paths: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    project: PathLike | None = None,
    held_out: float = 0.0,
    seed: int = 0,
    limit: int | None = None,
    header: str | None = None,
    split: str | None = None,
    columns: Columns = None,
    skip_bad_rows: bool = False,
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    memory_limit: int = DEFAULT_MEMORY_LIMIT_MB,
    trust_remote_code: bool = False,
) -> Extraction:
    """Run proofs in Lean, and write each state with its tactic. The same call resumes one that was interrupted.

    Args:
        paths: Lean files, folders, a Lake project, parts of Lean's library such as `Init`, or data sets of proofs.
        output: The JSON Lines file for the training steps.
        project: The Lake project. By default it is the one around the first path.
        held_out: The share of theorems to hold out, in two files beside `output`.
        seed: Picks the held-out theorems.
        limit: Take only so many Lean files, and so many rows.
        header: For rows of whole proofs: Lean text to put before each, in place of its own header.
        split: For rows: the split to read.
        columns: For rows: your columns by role, as in `"statement=claim,proof=answer"`.
        skip_bad_rows: Count rows that cannot be read, and go on.
        workers: Lean processes. By default there is one a core, and 8 at most.
        timeout: Seconds for a file's imports, and for each declaration.
        memory_limit: Megabytes for each Lean process.
        trust_remote_code: Let rows, and a Lean file from a URL, run code.

    Returns:
        The counts, with the `errors` of files and the `rejected` rows. As a path, it is `output`.

    Example:
        >>> hier_peft.extract(["MyProject/"], output="steps.jsonl", held_out=0.05)
    """
    require_counts(limit=limit, workers=workers)
    if not 0 <= held_out <= 1:
        raise HierPeftError(f"--held-out is a share from 0 to 1, not {held_out}.")
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not (names := list(dict.fromkeys(local_source(as_name(path), trust_remote_code) for path in given))):
        raise HierPeftError("Name at least one Lean file, folder or data set to extract.")
    toolchain = find_toolchain(project or project_around(Path(names[0])))
    outputs = Outputs(as_path(output), held_out, seed)
    lean_paths = [name for name in names if names_lean_files(name, toolchain)]
    reports = {name: Report() for name in names if name not in lean_paths}
    if not reports and (header is not None or split or columns):
        raise HierPeftError("--header, --split and --columns are for rows of whole proofs, and these are Lean files.")
    outputs.refuse_to_replace(reports)
    files = find_files(lean_paths, toolchain)
    rows: list[ProofRow] = []
    for name, report in reports.items():
        try:
            rows += read_proof_rows(name, split, columns, skip_bad_rows, header, report)
        except HierPeftError as error:
            raise HierPeftError(f"{_why_not_lean(Path(name))}{error}") from error
        note(report)
    jobs: list[Job] = [*files[:limit], *in_batches(rows[:limit])]
    extraction = extract_corpus(
        jobs, toolchain, outputs, workers or default_workers(), timeout, memory_limit, trust_remote_code
    )
    extraction.data_sets = [vars(report) for report in reports.values()]
    return extraction


def _why_not_lean(path: Path) -> str:
    """For the user who meant Lean files, and is about to read an error about data."""
    if path.is_dir():
        return f"{path} has no .lean files, so it was read as data. "
    is_odd = path.is_file() and not path.name.lower().removesuffix(".gz").endswith(DATA_SUFFIXES)
    return f"{path} is not a .lean file, so it was read as data. " if is_odd else ""
