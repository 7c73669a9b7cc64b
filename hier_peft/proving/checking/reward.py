"""`LeanReward`: Lean's verdict as the reward of a trainer."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

from hier_peft.common.files import PathLike
from hier_peft.common.terminal import warn
from hier_peft.proving.checking.columns import answers_in
from hier_peft.proving.checking.judge import Judge, JudgeOptions
from hier_peft.proving.checking.verdict import FAILURES, Verdict

_WARNINGS = 10


class LeanReward:
    """A reward function, as TRL's `GRPOTrainer` takes it: 1.0 for an answer that Lean accepts, and 0.0 for any other.

    The rows need the column `formal_statement`, and `header` for imports. A row with no statement gets None. An answer
    that was cut at its limit of tokens gets 0.0. A fault of the machine raises `HierPeftError`, so it never counts as
    a wrong answer. Threads may share a reward, and a pickled copy starts Lean processes of its own.

    Args:
        workers: The most Lean processes alive. Default: by this rank's share of the cores and memory, 8 at most.
        project: The Lake project that has the imports.
        timeout: Seconds for one answer.
        memory_limit: Megabytes for each Lean process.
        trust_remote_code: Let headers and statements run code. An answer never may.
        starts_in_reasoning: Every prompt ends by opening the model's reasoning. This is for a trainer that shows a
            reward neither the prompt's text nor its chat template.

    Example:
        >>> with hier_peft.LeanReward(workers=8) as reward:
        ...     reward(completions=["trivial", "sorry"], formal_statement="theorem t : True := by")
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
        starts_in_reasoning: bool = False,
    ) -> None:
        self.__name__ = "lean"  # TRL logs a reward under this.
        limits: dict[str, Any] = {"workers": workers, "timeout": timeout, "memory_limit": memory_limit}
        self._judge = Judge(JudgeOptions(project=project, trust_remote_code=trust_remote_code, **limits))
        self._judge.toolchain  # noqa: B018 - A missing Lean is reported now, and not after the first sampling.
        self._starts_in_reasoning = starts_in_reasoning
        self._warned_of: frozenset[str] = frozenset()

    def __call__(self, prompts: Any = None, completions: Any = None, **columns: Any) -> list[float | None]:
        """The number for each of the `verdicts`."""
        verdicts = self.verdicts(prompts, completions, **columns)
        return [None if verdict is None else float(verdict.proved) for verdict in verdicts]

    def verdicts(self, prompts: Any = None, completions: Any = None, **columns: Any) -> list[Verdict | None]:
        """Lean's verdict on each completion, or None if its row has no statement.

        Args:
            prompts: What the model has read. It matters only if it ends by opening the model's reasoning.
            completions: Each is text, or a list of chat messages.
            columns: Each is a list or an array with a value for each completion, or one value for all.

        Example:
            >>> verdict = hier_peft.LeanReward().verdicts(completions="skip", formal_statement="example : True")[0]
            >>> verdict.failure, verdict.goals
            ('error', ('⊢ True',))
        """
        start, answers = time.perf_counter(), answers_in(prompts, completions, columns, self._starts_in_reasoning)
        posed = [(place, answer) for place, answer in enumerate(answers) if answer is not None]
        verdicts: list[Verdict | None] = [None] * len(answers)

        def take(index: int, verdict: Verdict) -> None:
            place, answer = posed[index]
            verdicts[place] = verdict
            if verdict.is_unposed:
                self._warn_of(answer.theorem.name, verdict)

        self._judge.judge([answer for _, answer in posed], take)
        if callable(log_metric := columns.get("log_metric")) and verdicts:
            self._log(log_metric, verdicts, time.perf_counter() - start)
        return verdicts

    def close(self) -> None:
        """End the Lean processes. A later call starts new ones."""
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warn_of(self, name: str, verdict: Verdict) -> None:
        if name not in self._warned_of and len(self._warned_of) < _WARNINGS:
            self._warned_of |= {name}
            last = " Further such statements get no warning." if len(self._warned_of) == _WARNINGS else ""
            warn(f"No answer to {name} can earn a reward, since Lean cannot pose it: {verdict.message}{last}")

    def _log(self, log: Callable[[str, float], None], verdicts: Sequence[Verdict | None], seconds: float) -> None:
        """A share of 0 is logged too, since TRL takes the mean of what it is given, over steps and ranks."""
        counts = Counter(verdict.failure for verdict in verdicts if verdict is not None)
        for failure in FAILURES:
            log(f"{self.__name__}/failures/{failure}", counts[failure] / len(verdicts))
        log(f"{self.__name__}/seconds", seconds)
