"""`LeanReward`: Lean's verdict as the reward of a TRL trainer."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike
from hier_peft.common.terminal import warn
from hier_peft.common.user_files.report import BadRow, Report
from hier_peft.data.layouts import Fields, recognise
from hier_peft.data.prompts.chat import THINK
from hier_peft.lean import Statement
from hier_peft.proving.checking.judge import Answer, Judge, JudgeOptions, Verdict
from hier_peft.proving.checking.rows import CUT_REASON, answer_code
from hier_peft.proving.runs.problems import ROLES, problem_in

_ROLES = {role: ROLES[role] for role in ("theorem", "statement", "header", "finish_reason")}
_WARNINGS = 10


class LeanReward:
    """A reward function for TRL's `GRPOTrainer`: 1.0 for an answer that Lean accepts, and 0.0 for any other.

    The rows need the column `formal_statement`, and `header` for imports. An answer that was cut at its limit of
    tokens gets 0.0. A fault of the machine raises `HierPeftError`, so it never counts as a wrong answer.

    Args:
        workers: The most Lean processes alive. Default: by this rank's share of the cores and memory, 8 at most.
        project: The Lake project that has the imports.
        timeout: Seconds for one answer.
        memory_limit: Megabytes for each Lean process.
        trust_remote_code: Let headers and statements run code. An answer never may.

    Example:
        >>> with hier_peft.LeanReward(workers=8) as reward:
        ...     reward(completions=["trivial", "sorry"], formal_statement=["theorem t : True := by"] * 2)
        [1.0, 0.0]
    """

    def __init__(
        self,
        workers: int | None = None,
        project: PathLike | None = None,
        *,
        timeout: float = JudgeOptions.timeout,
        memory_limit: int = JudgeOptions.memory_limit,
        trust_remote_code: bool = False,
    ) -> None:
        self.__name__ = "lean"  # TRL logs a reward under this.
        limits: dict[str, Any] = {"workers": workers, "timeout": timeout, "memory_limit": memory_limit}
        self._judge = Judge(JudgeOptions(project=project, trust_remote_code=trust_remote_code, **limits))
        self._warned_of: set[str] = set()
        weakref.finalize(self, self._judge.close)

    def __call__(
        self, prompts: Sequence[Any] | None = None, completions: Sequence[Any] = (), **columns: Any
    ) -> list[float]:
        """A completion is text, or a list of chat messages. Each column has a value for each completion."""
        cut = _cut_by_trainer(columns)
        columns = {name: values for name, values in columns.items() if isinstance(values, list | tuple)}
        answers = [self._answer(place, prompts, completions, columns) for place in range(len(completions))]
        answers = [answer._replace(is_cut=True) if place in cut else answer for place, answer in enumerate(answers)]
        rewards = [0.0] * len(answers)

        def take(index: int, verdict: Verdict) -> None:
            rewards[index] = float(bool(verdict.proof))
            name = answers[index].theorem.name
            if verdict.is_unposed and name not in self._warned_of and len(self._warned_of) < _WARNINGS:
                self._warned_of.add(name)
                last = " Further such statements get no warning." if len(self._warned_of) == _WARNINGS else ""
                warn(f"No answer to {name} can earn a reward, since Lean cannot pose it: {verdict.message}{last}")

        self._judge.judge(answers, take)
        return rewards

    def close(self) -> None:
        """End the Lean processes. A later call starts new ones."""
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def _answer(
        place: int, prompts: Sequence[Any] | None, completions: Sequence[Any], columns: Mapping[str, Sequence[Any]]
    ) -> Answer:
        row = {name: values[place] for name, values in columns.items() if len(values) == len(completions)}
        prompt = prompts[place] if prompts else None
        try:
            fields = Fields(row, recognise(tuple(row), {}, _ROLES).column_of)
            if "statement" not in fields.column_of:
                raise BadRow(f"its row needs the column formal_statement, and has only {list(row)!r:.200}")
            opening = THINK if isinstance(prompt, str) and prompt.rstrip().endswith(THINK) else ""
            theorem = cast(Statement, problem_in(fields, None, Report()).theorem)
            return Answer(
                theorem, answer_code(completions[place], opening), fields.value("finish_reason") == CUT_REASON
            )
        except BadRow as fault:
            raise HierPeftError(f"LeanReward cannot judge completion {place + 1}: {fault}.") from None


def _cut_by_trainer(keywords: Mapping[str, Any]) -> set[int]:
    """The places of the completions that reached the limit of a TRL trainer without ending."""
    # TRL gives a reward neither its limit nor a `finish_reason`, but it does give it a method of the trainer.
    trainer: Any = getattr(keywords.get("log_metric"), "__self__", None)
    if (limit := getattr(trainer, "max_completion_length", None)) is None:
        return set()
    endings = set(getattr(trainer.processing_class, "tokenizer", trainer.processing_class).all_special_ids)
    return {
        place for place, ids in enumerate(keywords["completion_ids"]) if len(ids) >= limit and ids[-1] not in endings
    }
