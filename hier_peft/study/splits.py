"""Deal a study's steps and theorems out to training, validation and test, each theorem whole to one of them."""

import hashlib
import json
from collections import Counter
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import json_line, replacing, write_whole
from hier_peft.common.terminal import note
from hier_peft.common.user_files.report import Report
from hier_peft.data import read_examples
from hier_peft.data.held_out import MARK
from hier_peft.data.prompts.examples import Example
from hier_peft.data.step_rows import STEPS_FORMAT_VERSION
from hier_peft.lean import FileTheorem, read_held_out
from hier_peft.lean.theorems import Theorem, held_out_row, project_of_held_out
from hier_peft.proving.runs.problems import is_held_out_file
from hier_peft.study.settings import TEST, VALIDATION, Study, StudySearch

TRAIN = "train"
COUNTS_NAME = "counts.json"
_VALIDATION_THEOREMS = 0.25


def split_of(theorem: str, held_out: float) -> str:
    draw = _draw("split", theorem)
    return TEST if draw < held_out else VALIDATION if draw < 2 * held_out else TRAIN


def split_of_searched(theorem: str) -> str:
    return VALIDATION if _draw("split", theorem) < _VALIDATION_THEOREMS else TEST


def searched_theorems(search: StudySearch) -> list[Theorem]:
    """Those of `extract --held-out`, which the study splits. A benchmark has splits of its own, and gives none."""
    return read_held_out(search.theorems) if is_held_out_file(search.theorems) else []


def searched_names(study: Study) -> list[str]:
    by_source = {search.theorems: search for search in study.searches.values()}
    return sorted(theorem.name for search in by_source.values() for theorem in searched_theorems(search))


def write_steps(study: Study, folder: Path) -> None:
    """Write `train.jsonl`, `validation.jsonl` and `test.jsonl`. No step of a searched theorem is trained on."""
    searched = set(searched_names(study))
    counts: dict[str, Counter[str]] = {}

    def split_for(name: str) -> str:
        return split_of_searched(name) if name in searched else split_of(name, study.held_out)

    with ExitStack() as stack:
        files = {
            split: stack.enter_context(replacing(steps_file(folder, split))) for split in (TRAIN, VALIDATION, TEST)
        }
        for entry in study.data:
            report, count = Report(), counts.setdefault(entry.source, Counter())
            for step in read_examples(entry.source, entry.split, entry.columns, entry.skip_bad_rows, report):
                if step.kind != "step" or not step.theorem:
                    raise HierPeftError(
                        f"{entry.source}, row {report.rows}: a study needs proof steps that name their theorem. "
                        "If a column holds the name, give this source `columns: [theorem=COLUMN]`."
                    )
                split = split_for(step.theorem)
                shown = step.withholding(lambda name: split_for(name) != TRAIN).background
                row = {"theorem": step.theorem, "state": step.text, "tactic": step.target} | _place_in_proof(step)
                if shown is not None:
                    row["context"] = shown
                if step.is_held_out:
                    row[MARK] = True
                files[split].write(json_line(row))
                count[split] += 1
            note(report)
    if empty := [split for split in files if not any(count[split] for count in counts.values())]:
        raise HierPeftError(f"No theorem fell into the {empty[0]} split. Give more data, or change held_out.")
    write_whole(folder / COUNTS_NAME, json.dumps(counts, indent=2) + "\n")


def _place_in_proof(step: Example) -> dict[str, Any]:
    """What prompts with the proof so far need, in the format of `extract`. Each row is complete by itself."""
    context = step.context
    if context is None or context.declaration is None or (context.proof_so_far is None and not context.is_nested):
        return {}
    so_far = context.proof_so_far or ()
    return {
        "format_version": STEPS_FORMAT_VERSION,
        "file": "",
        "line": 0,
        "rows": 1,
        "block": int(context.is_nested),
        "position": len(so_far),
        "proof": [*so_far, *context.rest_of_proof],
        "header": context.header,
        "declaration": context.declaration,
    }


def write_theorems(search: StudySearch, split: str, path: Path) -> None:
    """The held-out theorems of one split: all, or a random `limit` of them, in the order of their files."""
    theorems = [theorem for theorem in searched_theorems(search) if split_of_searched(theorem.name) == split]
    if patterns := search.files:
        theorems = [theorem for theorem in theorems if any(fnmatch(_place(theorem)[0], str(glob)) for glob in patterns)]
    if not theorems:
        raise HierPeftError(f"{search.theorems} has no {split} theorem" + (f" in {patterns}." if patterns else "."))
    chosen = sorted(theorems, key=lambda theorem: _draw("sample", theorem.name))[: search.limit]
    chosen.sort(key=_place)
    project = None if search.options.get("project") else project_of_held_out(Path(search.theorems))
    write_whole(path, b"".join(json_line(held_out_row(theorem, project, path)) for theorem in chosen))


def steps_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.jsonl"


def _place(theorem: Theorem) -> tuple[str, int]:
    return (theorem.path, theorem.line) if isinstance(theorem, FileTheorem) else ("", 0)


def _draw(purpose: str, theorem: str) -> float:
    """A number from 0 to 1 that only the name decides, so that a theorem in two sources lands on one side."""
    return int.from_bytes(hashlib.sha256(f"study {purpose} {theorem}".encode()).digest()[:6]) / 2**48
