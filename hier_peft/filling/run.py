"""Filling many files at once. Each has a thread and a Lean process, and all share the generator."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from hier_peft.context.retriever import Retriever
from hier_peft.files import digest
from hier_peft.filling.filler import Filler, HoleResult
from hier_peft.filling.folder import FillFolder, Searched
from hier_peft.filling.holes import HoleGoal, HoleLean
from hier_peft.filling.patch import LeanText
from hier_peft.generation.generator import Generator, uses_context
from hier_peft.generation.turns import reporting_waits
from hier_peft.lean.client import Lean
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.worker import RequestError
from hier_peft.prompts.examples import ProofContext
from hier_peft.proving.results import TRY_AGAIN, Ending
from hier_peft.proving.search import search
from hier_peft.proving.settings import SearchSettings
from hier_peft.terminal import progress
from hier_peft.toolchain.finding import MissingImportError, Toolchain
from hier_peft.toolchain.projects import build_fingerprint

# Only to skip files and size the progress bar. Lean says what is a hole.
MAY_BE_HOLE = re.compile(r"\b(?:sorry|admit)\b")


class FillRun:
    def __init__(self, generator: Generator, settings: SearchSettings, folder: FillFolder, pool: LeanPool) -> None:
        self._generator = reporting_waits(generator)
        self._settings, self._folder, self._pool = settings, folder, pool
        self.machine_faults: list[str] = []
        """A message for each hole whose search says nothing, because Lean was lost."""
        described = {key: value for key, value in generator.describe().items() if key not in ("location", "training")}
        self._identity = digest(described, asdict(settings))
        self._fingerprint_of = functools.cache(build_fingerprint)
        self._uses_context = uses_context(generator)
        self._retriever_of = functools.cache(lambda toolchain: Retriever(toolchain, pool))

    def fill_all(self, toolchains: dict[LeanText, Toolchain]) -> dict[LeanText, list[HoleResult] | str]:
        """For each file its holes, or why Lean did not get through it."""
        counts: Counter[bool] = Counter()
        found: dict[LeanText, list[HoleResult] | str] = {}
        with progress("Filling", sum(len(MAY_BE_HOLE.findall(text.text)) for text in toolchains)) as advance:

            def on_hole(hole: HoleResult) -> None:
                counts[bool(hole.proof)] += 1
                advance(description=f"Filling, {counts[True]:,} found")

            def fill(text: LeanText, _: Lean) -> None:
                found[text] = self._fill_file(text, toolchains[text], on_hole)

            self._pool.each(toolchains, fill)
        return {text: found[text] for text in toolchains}

    def _fill_file(
        self, text: LeanText, toolchain: Toolchain, on_hole: Callable[[HoleResult], None]
    ) -> list[HoleResult] | str:
        try:
            lean = HoleLean(toolchain, text.path, text.text, **self._pool.lean_options)
        except MissingImportError as error:
            return str(error)
        file_key = digest(self._identity, toolchain.version, self._fingerprint_of(toolchain.project), text.text)

        def search_hole(goal: HoleGoal, context: ProofContext, in_place: bool) -> Searched:
            key = digest(file_key, goal.start, goal.text, in_place)
            if (searched := self._folder.get(key)) is None:
                options: dict[str, Any] = {"name": f"{goal.name}\n{goal.text}", "clock": self._pool.clock}
                options["find_scope"] = self._retriever_of(toolchain).for_theorem if self._uses_context else None
                result = search(goal, lean, self._generator, self._settings, context=context, **options)
                self._pool.clock()  # One that was cut short says nothing.
                searched = Searched(result.proof, result.states, result.message or "", result.sources, result.contexts)
                if result.failure == Ending.MACHINE:
                    cause = searched.message.rstrip(".")
                    self.machine_faults.append(f"{text.path}, line {goal.line}: {cause}. {TRY_AGAIN}")
                else:
                    self._folder.add(key, searched)
            return searched

        with lean:
            try:
                return Filler(lean, text, search_hole, on_hole).run()
            except (RequestError, MissingImportError) as error:
                return f"{text.path}: {error}"
