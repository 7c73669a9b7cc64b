"""Judging again the proofs that a run stored under earlier rules."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.common.terminal import note, progress
from hier_peft.common.user_files.folders import listed
from hier_peft.lean import Lean, TheoremError
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.results import FailureKind
from hier_peft.proving.runs.problems import Problem
from hier_peft.proving.search.result import RULES, TRY_AGAIN, Result
from hier_peft.proving.search.settings import WHOLE_PROOF, SearchSettings


def judged_again(
    problems: Sequence[Problem], results: Mapping[str, Result], folder: Path, settings: SearchSettings, pool: LeanPool
) -> dict[str, bool]:
    """For each of the problems that has such a proof, whether it still is one."""
    proved = {name for name, result in results.items() if result.proved and result.rules != RULES}
    earlier = [problem for problem in problems if problem.name in proved]
    verdicts: dict[str, bool] = {}

    def judge(problem: Problem, lean: Lean) -> tuple[str, bool]:
        result, faults = results[problem.name], len(lean.machine_faults)
        try:
            if settings.strategy == WHOLE_PROOF:
                is_proved = _file_proves(problem, folder / (result.proof_file or ""), lean)
            else:
                is_proved = bool(lean.check(problem.theorem, result.proof))
        except TheoremError:
            is_proved = False
        if not is_proved and lean.machine_faults[faults:]:
            raise HierPeftError(
                f"The stored proof of {problem.name} was not judged: {lean.machine_faults[-1]}. {TRY_AGAIN}"
            )
        return problem.name, is_proved

    def record(verdict: tuple[str, bool]) -> None:
        verdicts.update([verdict])
        advance()

    if earlier:
        note(f"note: {len(earlier):,} proofs in {folder} are of an earlier version, so they are judged again.")
        with progress("Judging again", len(earlier)) as advance:
            pool.each(earlier, judge, record)
    if failed := sorted(name for name, is_proved in verdicts.items() if not is_proved):
        note(f"note: {len(failed):,} of them do not pass ({listed(failed)}). Their theorems are searched again.")
    return verdicts


def refused_by_earlier_rules(problems: Sequence[Problem], results: Mapping[str, Result]) -> list[str]:
    """With automation, those rules took no step that draws a warning, so these searches may end otherwise now."""
    stored = (results[problem.name] for problem in problems if problem.name in results)
    return [one.name for one in stored if one.rules != RULES and not one.proved and FailureKind.REFUSED in one.rejected]


def _file_proves(problem: Problem, file: Path, lean: Lean) -> bool:
    if not file.is_file():
        return False
    answer = read_text(file).removeprefix(lean.statement(problem.theorem).header.rstrip())
    lean.prepare(problem.theorem, answer)
    return bool(lean.check_answer(problem.theorem, answer))
