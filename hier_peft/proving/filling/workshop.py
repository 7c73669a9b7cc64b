"""`Workshop`: what `fill` and `repair` work with. A server keeps one between its calls, so that Lean stays warm."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from hier_peft.lean.client import Lean
from hier_peft.lean.deadline import Deadline
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.index.scope import Scope
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.results import TheoremError
from hier_peft.lean.theorems import Theorem
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain, find_toolchain
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.walk import WalkingLean
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.tactics.choice import SourceChoice

Walking = TypeVar("Walking", bound=WalkingLean)
_SHARE_FOR_STEPS_ABOVE = 0.1
"""Of the time limit, where somebody waits for a single declaration."""


class Workshop:
    reads_imports = True
    """Whether a job may spend some of its time on the index."""

    def __init__(self, options: PoolOptions, choice: SourceChoice) -> None:
        self._options, self.choice = options, choice
        self._find_toolchain = functools.cache(find_toolchain)
        self.lost_servers: list[str] = []
        self._pool: LeanPool | None = None
        self._deadline = Deadline()
        self._retrievers: dict[Toolchain, Retriever] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def toolchain_of(self, project: Path | None) -> Toolchain:
        return self._find_toolchain(project)

    def pool_for(self, toolchain: Toolchain) -> LeanPool:
        """There is only one, and its processes take any toolchain."""
        self._pool = self._pool or LeanPool(toolchain, self._options)
        for lean in self._pool.leans:
            lean.process.deadline = self._deadline
        return self._pool

    def retriever_for(self, toolchain: Toolchain) -> Retriever:
        if toolchain not in self._retrievers:
            self._retrievers.setdefault(toolchain, Retriever(toolchain, self.pool_for(toolchain)))
        return self._retrievers[toolchain]

    def lean_for(
        self, worker: Lean, file: SourceFile, kind: Callable[..., Walking], toolchain: Toolchain | None = None
    ) -> Walking:
        """The file, in the worker's process. Raises `MissingImportError`."""
        toolchain = toolchain or file.toolchain

        def make(**limits: object) -> Walking:
            return kind(toolchain, file.path, file.text.text, file.module, **limits)

        key = file.real_path, id(toolchain), kind  # A scratch build's toolchain is equal to the project's.
        lean = self.pool_for(file.toolchain).for_file(worker, key, make)
        lean.change_text(file.text.text)
        lean.stops_after = None
        return lean

    def can_load(self, file: SourceFile) -> bool:
        """Whether its imports are built."""
        with suppress(MissingImportError):
            return bool(file.module)
        return False

    def plan_for(self, file: SourceFile, seconds_without_model: float) -> SearchPlan:
        """For a goal of the command at which a `WalkingLean` stands."""
        source = self.choice.source
        seconds = _SHARE_FOR_STEPS_ABOVE * seconds_without_model if file.places else math.inf
        return SearchPlan(
            source.stages,
            partial(self._scope, file.toolchain, seconds) if source.uses_context else None,
            keeps_contexts=source.shows_context,
            is_tidy=True,
            refuses_warnings=True,
            pays_for_loading=bool(file.places),
            is_to_help=True,
            lost_servers=self.lost_servers,
            seconds_without_model=seconds_without_model,
        )

    def _scope(self, toolchain: Toolchain, seconds: float, theorem: Theorem, lean: Lean) -> Scope:
        assert isinstance(lean, WalkingLean)
        retriever = self.retriever_for(toolchain)
        try:
            whole = retriever.whole_file(lean.path.resolve()) if self.reads_imports else None
            own, is_whole = (whole, True) if whole else lean.steps_above(seconds)
            imports = retriever.imports_of(lean.locate(theorem)[0], lean.path.resolve())
        except RequestError as error:
            raise TheoremError(f"{theorem.name}: {error}") from None
        scope = retriever.at_hand(own, imports, lean.command.line)
        return replace(scope, is_whole=scope.is_whole and is_whole)
