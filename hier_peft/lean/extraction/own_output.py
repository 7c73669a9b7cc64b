"""Telling the output of `prove`, `compare-sources`, `check` and `fill` from the user's files that it lies among."""

import re
from pathlib import Path

from hier_peft.common.user_files.folders import FOUND_STEPS_NAME

_PROOF_FILE = re.compile(r"\d{4,}_\w*\.lean")


def is_output_folder(folder: Path) -> bool:
    if (folder / FOUND_STEPS_NAME).is_file() or (folder / "searches.jsonl").is_file():
        return True
    # Other programs write a manifest.json too.
    return (folder / "manifest.json").is_file() and any((folder / own).exists() for own in ("results.jsonl", "proofs"))


def is_found_proof(file: Path) -> bool:
    """Whether a search wrote it. It then repeats all that stands above its theorem, with the `sorry`s and the proofs.

    The name counts too, since the output may be the project's own folder, and `proofs` one that the user had there.
    """
    if not _PROOF_FILE.fullmatch(file.name):
        return False
    folder = file.resolve().parent
    return folder.name == "proofs" and is_output_folder(folder.parent)
