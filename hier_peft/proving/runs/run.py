"""One run: its theorems shared among ranks, searched, and recorded."""

import contextlib
import importlib.metadata
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from hier_peft import __version__
from hier_peft.common.config import DEEPSEEK, DEEPSEEK_BARE, version_for
from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import note, progress
from hier_peft.common.user_files.folders import listed
from hier_peft.lean import FileTheorem, Lean, TheoremError
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import LeanPool
from hier_peft.proving.runs.earlier_proofs import judged_again, refused_by_earlier_rules
from hier_peft.proving.runs.folder import RunFolder
from hier_peft.proving.runs.metrics import tally
from hier_peft.proving.runs.problems import Problem, digests_of
from hier_peft.proving.runs.results import Summary
from hier_peft.proving.runs.workers import Contender, search_all, sharing_cores
from hier_peft.proving.search.result import FORMAT_VERSION, TRY_AGAIN, UNSTORED, Ending, Result, TrainingRows
from hier_peft.proving.search.settings import WHOLE_PROOF, SearchSettings
from hier_peft.proving.tactics.automation.source import AUTOMATION
from hier_peft.proving.tactics.source import TacticSource

# Neighbours tend to share a file, which every rank that gets one of them has to elaborate.
_NEIGHBOURS = 4
_Record = Callable[[Result, TrainingRows], None]


@dataclass(frozen=True)
class Rank:
    """Ranks talk only through the run's folder, so none waits for another and their number may change on resuming."""

    index: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        index, count = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise HierPeftError(f"The environment has RANK={index!r} and WORLD_SIZE={count!r}, which do not fit.")
        return cls(int(index), int(count))

    def share(self, problems: Sequence[Problem]) -> list[Problem]:
        together = max(min(_NEIGHBOURS, len(problems) // (self.count * _NEIGHBOURS)), 1)
        return [problem for place, problem in enumerate(problems) if place // together % self.count == self.index]


def require_imports(problems: Sequence[Problem], lean: Lean) -> None:
    """Raises `MissingImportError` now, before a model is loaded. Of theorems in files, only the first is tried."""
    firsts = {
        None if isinstance(problem.theorem, FileTheorem) else problem.environment: problem
        for problem in reversed(problems)
    }
    for problem in firsts.values():
        with contextlib.suppress(TheoremError):
            lean.pose(problem.theorem)


class SearchRun:
    """Refuses at once a folder whose run had other theorems or search settings."""

    def __init__(
        self,
        output: Path,
        problems: Sequence[Problem],
        settings: SearchSettings,
        pool: LeanPool,
        source: str = "",
        notes: Sequence[str] = (),
        wants_pairs: bool = False,
        wants_limited_pairs: bool = False,
    ) -> None:
        self._wants_limited_pairs = wants_limited_pairs
        self.folder, self.problems, self.settings, self.pool = RunFolder(output), problems, settings, pool
        self.results: dict[str, Result] = {}
        """After a search: the rows of all ranks so far."""
        self.machine_faults: dict[str, str] = {}
        """The cause for each theorem that has no row because Lean was lost."""
        toolchain, is_trusted = pool.toolchain, pool.leans[0].trust_remote_code
        self.manifest: dict[str, Any] = {
            "k": settings.k,
            "search": asdict(settings),
            "theorems": {
                **{"location": source, "count": len(problems), "trust_remote_code": is_trusted},
                **digests_of(problems, toolchain),
            },
            "versions": {"lean": toolchain.version, **_versions()},
            "notes": list(notes),
            "pairs": wants_pairs,
        }
        self.folder.require_same(self.manifest)

    @contextlib.contextmanager
    def started(self, source: TacticSource, rank: Rank, advance: Callable[..., None]) -> Iterator[Contender]:
        """Hold the folder, for a search of this rank's theorems that have no row yet. `advance(count, proved)`."""
        numbers = {problem.name: number for number, problem in enumerate(self.problems, 1)}
        described, trained_on = source.describe(), source.seen_theorems
        seen = {problem.name for problem in self.problems if trained_on and problem.is_among(trained_on)}
        if seen:
            note(
                f"note: the model has been trained on {len(seen):,} of the {len(numbers):,} theorems "
                f"({listed(sorted(seen))}). They are searched, but not scored."
            )
        if self.settings.strategy == WHOLE_PROOF and described.get("prompt_format") == DEEPSEEK:
            described = {**described, "prompt_format": DEEPSEEK_BARE}  # they ask for a whole proof in the same words
        is_local = str(described.get("kind")).partition("+")[0] == "model"
        version = version_for(described.get("prompt_format"))
        manifest = {"format_version": version, **self.manifest, "generator": described}

        with self.folder.claimed(rank.index):
            share = rank.share(self.problems)
            done = self.folder.start(manifest, list(numbers), may_restart=bool(share))
            if strangers := sorted(done.keys() - numbers.keys()):
                raise HierPeftError(
                    f"{self.folder.results_path} has a row for {strangers[0]!r}, which is not in the run."
                )
            verdicts = judged_again(share, done, self.folder.path, self.settings, self.pool)
            if AUTOMATION in str(described.get("kind")).split("+"):
                verdicts |= dict.fromkeys(refused_by_earlier_rules(share, done), False)
            if verdicts:
                self.folder.revise(verdicts)
                done = self.folder.start(manifest, list(numbers), may_restart=False)  # It drops their files and steps.
            pending = {problem.name for problem in share if problem.name not in done}
            advance(len(share) - len(pending), sum(result.proved for result in done.values()))

            def record(result: Result, rows: TrainingRows) -> None:
                result.seen = result.name in seen
                if result.failure in UNSTORED:
                    self.machine_faults[result.name] = str(result.message)
                else:
                    self.folder.add(result, rows, numbers[result.name], manifest)
                advance(1, result.proved)

            with _once_the_model_answers(record, any(map(_had_candidates, done.values()))) as on_result:
                yield Contender(
                    source, self.settings, pending, on_result, is_local, manifest["pairs"], self._wants_limited_pairs
                )
            self.results = self.folder.finish(list(numbers))

    def summary(self, results: dict[str, Result]) -> Summary:
        """For a finished run."""

        def messages(ending: Ending) -> dict[str, str | None]:
            return {name: result.message for name, result in results.items() if result.failure == ending}

        scored = [result for result in results.values() if not result.seen]
        return {
            "format_version": FORMAT_VERSION,
            "output": str(self.folder.path),
            "k": self.settings.k,
            **tally(scored),
            "seen": [name for name, result in results.items() if result.seen],
            "steps_by_source": Counter(source for result in scored for source in result.sources),
            "failures": Counter(str(result.failure) for result in scored if not result.proved),
            "cut_replies": sum(result.cut_replies for result in scored),
            "not_elaborated": messages(Ending.STATEMENT),
            "rests_on_sorry": messages(Ending.RESTS_ON_SORRY),
            "rewritten": {problem.name: list(problem.rewritten) for problem in self.problems if problem.rewritten},
            "notes": self.manifest["notes"],
            "pairs": self.folder.count_pairs() if self.manifest["pairs"] else None,
            "model_seconds": round(sum(result.model_seconds for result in results.values()), 3),
            "lean_seconds": round(sum(result.lean_seconds for result in results.values()), 3),
            "load_seconds": round(sum(result.load_seconds for result in results.values()), 3),
        }


def execute(runs: Sequence[tuple[SearchRun, TacticSource]], rank: Rank, retriever: Retriever) -> None:
    """Runs on the same theorems and Lean processes. Each theorem is posed once, and their provers take turns at it."""
    first = runs[0][0]
    share, proved = rank.share(first.problems), 0
    title = f"Proving at K = {first.settings.k}" if len(runs) == 1 else f"Proving with {len(runs)} provers"
    with progress(title, len(share) * len(runs)) as advance, contextlib.ExitStack() as stack:

        def count(done: int, newly_proved: int) -> None:
            nonlocal proved
            proved += newly_proved
            advance(done, description=f"{title}, {proved} proved")

        provers = [stack.enter_context(run.started(source, rank, count)) for run, source in runs]
        with sharing_cores(provers, len(first.pool.leans)):
            search_all(share, first.pool, provers, retriever)
    if faults := {name: cause for run, _ in runs for name, cause in run.machine_faults.items()}:
        raise HierPeftError(
            f"The search was cut short for {len(faults):,} of {len(share):,} theorems ({listed(faults)}): "
            f"{next(iter(faults.values())).rstrip('.')}. They have no result, so there is no pass rate yet. {TRY_AGAIN}"
        )


def _had_candidates(result: Result) -> bool:
    return result.proved or (bool(result.rejected) and not result.was_never_asked)


@contextlib.contextmanager
def _once_the_model_answers(record: _Record, has_answered: bool) -> Iterator[_Record]:
    """Hold back theorems whose prompts were all too long. If the model takes no prompt at all, that is no result."""
    held: list[tuple[Result, TrainingRows]] = []

    def on_result(result: Result, rows: TrainingRows) -> None:
        nonlocal has_answered
        has_answered = has_answered or _had_candidates(result)
        if result.was_never_asked:
            held.append((result, rows))
        else:
            record(result, rows)
        while has_answered and held:
            record(*held.pop(0))

    yield on_result
    if held:
        raise HierPeftError(
            f"The run has stopped, because {held[0][0].message}. A prompt and --max-new-tokens must fit the model's "
            "context together. Lower that option, or start the server with a longer context."
        )


def _versions() -> dict[str, str]:
    versions = {"hier_peft": __version__, "python": platform.python_version()}
    for name in ("torch", "transformers", "peft"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # The slim install has none of them.
            versions[name] = importlib.metadata.version(name)
    return versions
