"""`hier_peft.check`: Lean's verdict on each answer in a file, kept in a folder that `compare` takes."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, TypedDict

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import NamesPath, PathLike, as_name, as_path, digest, json_line, write_record, write_whole
from hier_peft.common.settings import Option, job
from hier_peft.common.terminal import note, progress
from hier_peft.common.user_files.opening import Data
from hier_peft.common.user_files.report import Report
from hier_peft.lean.extraction.settings import TheoremRowOptions
from hier_peft.lean.toolchain.projects import project_around
from hier_peft.proving.checking.judge import Judge, JudgeOptions
from hier_peft.proving.checking.rows import Attempt, read_attempts
from hier_peft.proving.checking.verdict import Verdict
from hier_peft.proving.runs.folder import RunFolder
from hier_peft.proving.runs.problems import Problem, digests_of
from hier_peft.proving.runs.results import ANSWERS, read_answers, read_manifest
from hier_peft.proving.search.result import FORMAT_VERSION, RULES, UNPOSED, Ending, Result
from hier_peft.proving.search.settings import WHOLE_PROOF

_KEYS = ("name", "attempt", "proved", "failure", "message", "proof", "rules")


@dataclass(frozen=True)
class CheckSettings(JudgeOptions, TheoremRowOptions):
    rows: Annotated[
        Data, Option("Rows with name, formal_statement, header and answer, in any source.", str, is_argument=True)
    ]
    output: Annotated[PathLike, Option("The folder for the results.", str)]


class CheckSummary(TypedDict):
    """As `hier-peft check --json` prints it. docs/reference/files.md describes each key."""

    format_version: int
    output: str
    answers: int
    proved_answers: int
    theorems: int
    proved: int
    pass_at_k: dict[int, float]
    failures: dict[str, int]
    not_elaborated: dict[str, str | None]
    notes: list[str]


@dataclass
class Checked(NamesPath):
    output: Path
    summary: CheckSummary
    results: list[Result]
    """One for each answer, in their order."""


@job(CheckSettings)
def check(settings: CheckSettings) -> Checked:
    """Have Lean judge answers that were written elsewhere. The same call resumes one that was interrupted.

    Returns:
        The `summary`, and the `results` with `proved`, `failure` and `message`. As a path it is `output`, so
        `compare` takes it.

    Example:
        >>> hier_peft.check("answers.jsonl", output="checked", workers=8).summary["pass_at_k"]
        {1: 1.0}
    """
    report, folder = Report(), RunFolder(as_path(settings.output))
    source = as_name(settings.rows) if isinstance(settings.rows, str | os.PathLike) else settings.rows
    problems, attempts = read_attempts(source, settings, report)
    note(*(f"note: {text}" for text in report.notes))
    judge = Judge(replace(settings, project=settings.project or project_around(Path(report.source))))
    manifest = _manifest(problems, attempts, judge, report)
    with folder.claimed(0):
        done = _resume(folder, manifest)
        pending = [attempt for attempt in attempts if attempt[:2] not in done]
        with progress("Checking", len(attempts)) as advance:
            advance(len(done))

            def record(index: int, verdict: Verdict) -> None:
                name, number, _ = pending[index]
                result = Result(name, verdict.proved, list(verdict.proof), verdict.failure, verdict.message, number)
                folder.journal.add(_row(result))
                done[name, number] = result
                advance()

            try:
                judge.judge([attempt.answer for attempt in pending], record)
            finally:
                judge.close()
        results = [done[attempt[:2]] for attempt in attempts]
        write_whole(folder.results_path, b"".join(json_line(_row(result)) for result in results))
    return Checked(folder.path, _summary(results, folder.path, report.notes), results)


def _manifest(problems: Sequence[Problem], attempts: Sequence[Attempt], judge: Judge, report: Report) -> dict[str, Any]:
    """As that of a search which has sampled whole proofs, one an attempt."""
    most, options = max(attempt.number for attempt in attempts), judge.options
    answers = digest([digest(name, answer.code, answer.is_cut) for name, _, answer in attempts])
    return {
        "format_version": 1,
        "rules": RULES,
        "k": most,
        "search": {"strategy": WHOLE_PROOF, "attempts": most, "samples": 1, "timeout": options.timeout},
        "theorems": {
            "location": report.source,
            "count": len(problems),
            "trust_remote_code": options.trust_remote_code,
            **digests_of(problems, judge.toolchain),
        },
        "generator": {"kind": ANSWERS, "location": report.source, "answers": len(attempts), "digest": answers},
        "versions": {"lean": judge.toolchain.version},
        "notes": report.notes,
    }


def _resume(folder: RunFolder, manifest: dict[str, Any]) -> dict[tuple[str, int | None], Result]:
    """The verdicts so far. A folder in which no statement could be posed binds nobody, and starts afresh.

    Verdicts by earlier rules stay in the file until all new ones are there, but do not count.
    """
    results: list[Result] = []
    if folder.manifest_path.exists():
        saved = read_manifest(folder.manifest_path)
        if saved["generator"].get("kind") != ANSWERS:
            raise HierPeftError(f"{folder.path} holds a search. Choose another --output.")
        folder.resume()
        results = [result for _, result in read_answers(folder.results_path)]
        if all(result.failure in UNPOSED for result in results):
            write_whole(folder.results_path, b"")
            results = []
        binding = manifest
        if saved.get("rules") != RULES:
            # Those rules read rows in another way, so no digest can show that these are the same.
            binding = {"generator": {"answers": manifest["generator"]["answers"]}, "search": manifest["search"]}
            binding["theorems"] = {"count": manifest["theorems"]["count"]}
            if saved["generator"].get("location") != manifest["generator"]["location"]:
                binding["theorems"]["digest"] = manifest["theorems"]["digest"]
        folder.require_same(binding)
    else:
        folder.require_same(manifest)
        folder.resume()
    write_record(folder.manifest_path, manifest)
    if earlier := sum(result.rules != RULES for result in results):
        note(
            f"note: {earlier:,} verdicts in {folder.path} are of an earlier version, so their answers are judged again."
        )
    return {(result.name, result.attempt): result for result in results if result.rules == RULES}


def _row(result: Result) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **{key: getattr(result, key) for key in _KEYS}}


def _summary(results: Sequence[Result], output: Path, notes: list[str]) -> CheckSummary:
    answers = Counter(result.name for result in results)
    proofs = Counter(result.name for result in results if result.proved)
    fewest = min(answers.values())
    budgets = sorted({fewest, *(2**power for power in range(fewest.bit_length()))})

    def pass_at(k: int) -> float:
        """The chance that K of a theorem's answers, drawn at random, hold a proof."""
        return fmean(1 - math.comb(count - proofs[name], k) / math.comb(count, k) for name, count in answers.items())

    return {
        "format_version": FORMAT_VERSION,
        "output": str(output),
        "answers": len(results),
        "proved_answers": proofs.total(),
        "theorems": len(answers),
        "proved": len(proofs),
        "pass_at_k": {k: pass_at(k) for k in budgets},
        "failures": dict(Counter(str(result.failure) for result in results if not result.proved).most_common()),
        "not_elaborated": {result.name: result.message for result in results if result.failure == Ending.STATEMENT},
        "notes": notes,
    }
