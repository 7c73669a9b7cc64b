"""`hier_peft.extract`: Lean proofs to training steps."""

import os
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_name, as_path
from hier_peft.common.settings import job
from hier_peft.common.terminal import note
from hier_peft.common.user_files.download import local_source
from hier_peft.common.user_files.files import is_data_file
from hier_peft.common.user_files.report import Report
from hier_peft.lean.extraction.corpus import Job, extract_corpus
from hier_peft.lean.extraction.lean_files import find_files, names_lean_files
from hier_peft.lean.extraction.outputs import Extraction, Outputs
from hier_peft.lean.extraction.rows import ProofRow, in_batches, read_proof_rows
from hier_peft.lean.extraction.settings import ExtractSettings
from hier_peft.lean.toolchain.finding import find_toolchain
from hier_peft.lean.toolchain.projects import project_around


@job(ExtractSettings)
def extract(settings: ExtractSettings) -> Extraction:
    """Run proofs in Lean, and write each state with its tactic. The same call resumes one that was interrupted.

    Returns:
        The counts, with the `errors` of files and the `rejected` rows. As a path, it is `output`.

    Example:
        >>> hier_peft.extract(["MyProject/"], output="steps.jsonl", held_out=0.05).steps
        39
    """
    given = [settings.paths] if isinstance(settings.paths, str | os.PathLike) else settings.paths
    if not (names := list(dict.fromkeys(local_source(as_name(path), settings.trust_remote_code) for path in given))):
        raise HierPeftError("Name at least one Lean file, folder or data set to extract.")
    toolchain = find_toolchain(settings.project or project_around(Path(names[0])))
    outputs = Outputs(as_path(settings.output), settings.held_out, settings.seed)
    lean_paths = [name for name in names if names_lean_files(name, toolchain)]
    reports = {name: Report() for name in names if name not in lean_paths}
    if not reports and (settings.header is not None or settings.split or settings.columns):
        raise HierPeftError("--header, --split and --columns are for rows of whole proofs, and these are Lean files.")
    outputs.refuse_to_replace(reports)
    files = find_files(lean_paths, toolchain)
    rows: list[ProofRow] = []
    for name, report in reports.items():
        try:
            rows += read_proof_rows(name, settings, report)
        except HierPeftError as error:
            raise HierPeftError(f"{_why_not_lean(Path(name))}{error}") from error
        note(report)
    jobs: list[Job] = [*files[: settings.limit], *in_batches(rows[: settings.limit])]
    extraction = extract_corpus(jobs, toolchain, outputs, settings)
    extraction.data_sets = [vars(report) for report in reports.values()]
    return extraction


def _why_not_lean(path: Path) -> str:
    """For the user who meant Lean files, and is about to read an error about data."""
    if path.is_dir():
        return f"{path} has no .lean files, so it was read as data. "
    is_odd = path.is_file() and not is_data_file(path.name)
    return f"{path} is not a .lean file, so it was read as data. " if is_odd else ""
