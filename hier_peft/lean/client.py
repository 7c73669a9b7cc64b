"""`Lean`: pose theorems, run tactics on any state, and check proofs."""

import contextlib
import re
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.common.settings import checked
from hier_peft.data.step_rows import StepRow
from hier_peft.lean.answers import check_pieces, check_tactics, request_answer
from hier_peft.lean.drafts import DraftGoal, DraftRun, Ran
from hier_peft.lean.excerpts import step_text
from hier_peft.lean.facts import Facts
from hier_peft.lean.handles import Handles
from hier_peft.lean.locating import OpenDeclarations, declaration_on_line, last_declaration, open_declarations
from hier_peft.lean.open_sources import OpenSources, SourceKey
from hier_peft.lean.process import LeanProcess
from hier_peft.lean.results import (
    MAX_STATE_CHARS,
    Failure,
    FailureKind,
    NotATheoremError,
    ProofState,
    Proved,
    Remark,
    RestsOnSorryError,
    TheoremError,
)
from hier_peft.lean.source import Command, Source
from hier_peft.lean.steps import record_last
from hier_peft.lean.theorems import FileTheorem, Statement, Theorem, clean_text, imports_of, locate
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain, find_toolchain
from hier_peft.lean.toolchain.modules import Module, module_importing, module_of
from hier_peft.lean.toolchain.versions import UnsupportedLeanError, require_axioms_known
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB, Reply, RequestError, Worker

MAX_PROOF_CHARS = 100_000

_COMMUTES = "have : ∀ a b : Nat, a + b = b + a := by intros; "
_WARM_UPS = {
    f"{_COMMUTES}exact?": re.compile(r"\b(?:exact|apply|try)\?"),
    f"{_COMMUTES}simp? +suggestions": re.compile(r"\+suggestions\b|\btry\?"),
}
"""Tactics that make Lean build an index, each with a pattern of those that need it. A cancelled build is lost."""
_POSING_ERRORS: dict[str, type[TheoremError]] = {"not_theorem": NotATheoremError, "rests_on_sorry": RestsOnSorryError}


class Lean:
    """One Lean process, started when first needed and again after a crash. Use each from one thread at a time.

    `tactic_timeout`, `check_timeout` and `load_timeout` are the seconds allowed for one tactic, for one whole proof,
    and for the imports or one command before a theorem. They count Lean's own work. Lean keeps the `max_states` most
    recently used states; an older one is rebuilt from its tactics when it is needed. A `Statement` may run code only
    with `trust_remote_code`. Once another thread sets `stop`, the call in progress and all later ones fail.

    Given a `process`, it takes turns at that with the other `Lean`s that have it, under that one's limit and `stop`.
    """

    def __init__(
        self,
        toolchain: Toolchain | None = None,
        *,
        tactic_timeout: float = 10.0,
        check_timeout: float = 120.0,
        load_timeout: float = 600.0,
        memory_limit_mb: int = DEFAULT_MEMORY_LIMIT_MB,
        max_states: int = 2048,
        trust_remote_code: bool = False,
        stop: threading.Event | None = None,
        process: LeanProcess | None = None,
    ) -> None:
        limits = (tactic_timeout, check_timeout, load_timeout, memory_limit_mb, max_states)
        if not all(limit > 0 for limit in limits):
            raise HierPeftError(f"Lean's time, memory and state limits must be positive, not {limits}.")
        self.toolchain = toolchain or find_toolchain()
        self.tactic_timeout = tactic_timeout
        self.check_timeout = check_timeout
        self.load_timeout = load_timeout
        self.trust_remote_code = trust_remote_code
        self.process = process or LeanProcess(memory_limit_mb, stop or threading.Event())
        self.machine_faults = self.process.machine_faults
        self._worker: Worker | None = None
        """The one that holds our sources and states."""
        self._sources = OpenSources()
        self._states = Handles(max_states)

    def pose(self, theorem: Theorem, block: int = 0) -> ProofState:
        """The theorem's first state, or that of a `by` block nested in the file's own proof of it.

        Raises `MissingImportError`, or `TheoremError` for any other reason.
        """
        try:
            return self._pose(theorem, block)
        except RequestError as error:
            raise _cannot_pose(theorem, error) from None

    def run(self, state: ProofState, tactic: str, timeout: float | None = None) -> ProofState | Proved | Failure:
        """Run a tactic. If it leaves no goal, the whole proof goes through `check`."""
        result = self.step(state, tactic, timeout)
        if isinstance(result, ProofState) and not result.goals and result.block == 0:
            return self.check(result.theorem, result.tactics)
        return result

    def step(self, state: ProofState, tactic: str, timeout: float | None = None) -> ProofState | Failure:
        """`run` without the final check. A state with no goals is not yet a proof."""
        try:
            tactic = tidied(tactic)
            return self._step(state, self._handle(state), tactic, self.tactic_timeout if timeout is None else timeout)
        except RequestError as error:
            return error.as_failure()

    def check(self, theorem: Theorem, proof: str | Sequence[str], timeout: float | None = None) -> Proved | Failure:
        """The final check, of a list of tactics or of the text that follows `by`."""
        try:
            tactics = tuple(map(tidied, [proof] if isinstance(proof, str) else proof))
            return check_tactics(*self.locate(theorem), tactics, self.check_timeout if timeout is None else timeout)
        except RequestError as error:
            return _failure(theorem, error)

    def check_answer(
        self, theorem: Theorem, answer: str | Sequence[str], timeout: float | None = None
    ) -> Proved | Failure:
        """The final check of a model's whole answer: its Lean code, or the code of each of its fences.

        The code either goes on after `:= by`, or states the theorem again, perhaps after the header and some helpers.
        """
        try:
            pieces = [_within_limit(piece) for piece in ([answer] if isinstance(answer, str) else answer)]
            return check_pieces(*self.locate(theorem), pieces, self.check_timeout if timeout is None else timeout)
        except RequestError as error:
            return _failure(theorem, error)

    def check_trusted(self, theorem: Theorem, answer: str, timeout: float) -> Failure | None:
        """For code that may run and use axioms, and so proves nothing: why it does not state the theorem, if so."""
        try:
            request_answer(*self.locate(theorem), [clean_text(answer)], timeout, is_trusted=True)
        except RequestError as error:
            return _failure(theorem, error)
        return None

    def tactics_in(self, state: ProofState, text: str, only_first: bool = False) -> str:
        """What to run of a model's text for one step: the proof, if it restates a theorem; or else the text itself.

        With `only_first`, the text is the rest of a proof, and its first tactic is wanted.
        """
        try:
            text = _within_limit(text)
            reply = self.ask("find_tactics", state, self.check_timeout, text=text, first=only_first)
        except RequestError:
            return text  # Running it will give the cause.
        return step_text(text.encode(), reply["found"]) if reply["found"] else text

    def statement(self, theorem: Theorem, short_header: bool = False) -> Statement:
        """The theorem as a prompt would show it: all that precedes it, and its statement up to `:= by`.

        With `short_header`, a theorem of a file has only the imports and `open`s before it, as in extracted steps.
        """
        try:
            source, command = self.locate(theorem)
        except RequestError as error:
            raise TheoremError(f"{theorem.name}: {error}") from None
        header = source.text(0, command.start)
        if isinstance(theorem, Statement):
            header = theorem.with_header_as_written(header)
        elif short_header:
            header = source.short_header(command)
        return Statement(theorem.name, source.with_proof(command), header)

    def steps_of(self, theorem: Theorem, source: str) -> list[StepRow]:
        """The rows that `hier-peft extract` gives for the theorem and its helpers in a `Proved.source`."""
        rows: list[StepRow] = []
        with contextlib.suppress(RequestError):  # It has been accepted, so only a limit can stop it now.
            opened, command = self.locate(theorem)
            header = opened.short_header(command)
            with contextlib.closing(opened.branch(command, source)) as proof:
                while not (own := proof.commands[-1]).is_end:
                    rows += record_last(proof).rows(proof, {"theorem": theorem.name, "line": own.line}, header)
        return rows

    def facts(self, state: ProofState, hints: Sequence[str] = ()) -> Facts:
        """Of the state's first goal. If Lean fails, so will the next tactic, which gives the cause."""
        with contextlib.suppress(RequestError):
            return checked("Lean's reply", Facts, self.ask("facts", state, self.check_timeout, hints=hints))
        return Facts()

    def prepare(self, start: ProofState | Theorem, tactic: str) -> None:
        """If the tactic needs an index, build that. It takes longer than a tactic may, once a process."""
        for warm_up, needs_it in _WARM_UPS.items():
            if needs_it.search(tactic) and not (self.pid and self._worker and warm_up in self._worker.warmed_up):
                self.step(start if isinstance(start, ProofState) else self.pose(start), warm_up, self.load_timeout)
                if self._worker and not self.is_late():
                    self._worker.warmed_up.add(warm_up)

    def run_draft(self, run: DraftRun, timeout: float) -> Ran | Failure:
        """`release` frees the states at which it has paused."""
        try:
            return Ran.read(run, self._run_draft(run, timeout))
        except RequestError as error:
            return error.as_failure()

    def find_sorries(self, path: str | Path) -> list[FileTheorem]:
        """The theorems of a file that have a `sorry` in their proof. Each is posed from its statement."""
        found = self.open_declarations(path)
        for fault in found.faults:
            raise HierPeftError(f"{path}, {fault}")
        return found.theorems

    def open_declarations(self, path: str | Path) -> OpenDeclarations:
        """`find_sorries` for a benchmark's file, where what does not parse is one more theorem that is not proved."""
        file = str(Path(path).absolute())
        try:
            return open_declarations(self._source(file), file)
        except RequestError as error:
            raise TheoremError(f"{path}: {error}") from None

    def load_towards(self, theorem: Theorem, should_stop: Callable[[], bool]) -> bool:
        """Elaborate more of a file that is open, up to this theorem of it. Returns whether there is more to do."""
        source = self._sources.get(theorem.path) if isinstance(theorem, FileTheorem) and self.pid else None
        with contextlib.suppress(RequestError):  # Posing the theorem will give the cause.
            while source and isinstance(theorem, FileTheorem) and not source.has_reached(theorem.line):
                if should_stop():
                    return True
                source.elaborate_last()
        return False

    def release(self, theorem: Theorem | DraftRun) -> None:
        """Free the memory of a theorem's states now. They stay usable, at the cost of being rebuilt."""
        self._states.free_all_of(theorem)

    def release_all(self) -> None:
        self._states.free_all()

    def clock(self) -> float:
        return self.process.clock()

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        """For work that is to end early enough to leave time for an answer, if the process has a deadline."""
        earlier, self.process.is_searching = self.process.is_searching, True
        try:
            yield
        finally:
            self.process.is_searching = earlier

    def is_late(self) -> bool:
        """Whether a search would now be cut short."""
        return self.process.deadline.has_come(is_searching=True)

    @property
    def starts(self) -> int:
        return self.process.starts

    @property
    def pid(self) -> int | None:
        return None if self._worker is None or self._worker.has_ended() else self._worker.pid

    def memory_mb(self) -> float:
        """The process's private memory, which is what `memory_limit_mb` limits."""
        return self._worker.memory_mb() if self._worker and self.pid else 0.0

    def interrupt(self) -> None:
        """The one method for other threads: end the process, so that a call in progress fails at once."""
        if worker := self._worker:
            worker.interrupt()

    def close(self) -> None:
        self.process.close()
        self.unload()

    def unload(self) -> None:
        """Free all that this `Lean` holds in its process, which runs on."""
        self.release_all()
        self._sources.close_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def worker(self) -> Worker:
        """The running process, for requests that have no method here. It is started if there is none."""
        if (worker := self.process.running(self.toolchain)) is not self._worker:
            self._sources.close_all()
            self._states.free_all()
            self._worker = worker
        return worker

    def ask(self, op: str, state: ProofState, timeout: float, **fields: Any) -> Reply:
        """A request about a state that stores nothing. Raises `RequestError`."""
        handle = self._handle(state)
        return self.worker().request(op, timeout, state=handle, **fields)[1]

    def open_text(self, text: str, file: str, module: Module, is_trusted: bool) -> Source:
        """A process imports only once, so a text with other imports than its first gets a new one."""
        arguments = (self.toolchain, text, file, module, self.load_timeout, is_trusted)
        try:
            return Source.open(self.worker(), *arguments)
        except RequestError as error:
            if error.kind != "other_imports":
                raise
        self.process.close()
        return Source.open(self.worker(), *arguments)

    def module_for_row(self, text: str) -> Module:
        # Without this, a statement that uses an unknown `ℕ` would be about any type of that name.
        return module_importing(self.toolchain, imports_of(text)).with_options({"autoImplicit": False})

    def _source(self, key: SourceKey) -> Source:
        self.worker()
        return self._sources.get_or_open(key, self._open)

    def _open(self, key: SourceKey) -> Source:
        if isinstance(key, Statement):
            text, file, module = key.text(), key.name, self.module_for_row(key.text())
        else:
            path = self.path_of(key)
            text, file, module = read_text(path), key, module_of(self.toolchain, path)
        require_axioms_known(self.toolchain.version, text, file)
        return self.open_text(text, file, module, self.trust_remote_code or not isinstance(key, Statement))

    def path_of(self, file: str) -> Path:
        return locate(Path(file), [self.toolchain.project, self.toolchain.sources, Path()])

    def locate(self, theorem: Theorem) -> tuple[Source, Command]:
        """The theorem's text, elaborated up to it, and its command there."""
        try:
            source = self._source(theorem if isinstance(theorem, Statement) else theorem.path)
        except (MissingImportError, UnsupportedLeanError):
            raise
        except HierPeftError as error:
            raise TheoremError(f"{theorem.name}: {error}") from None
        command = (
            last_declaration(source, theorem)
            if isinstance(theorem, Statement)
            else declaration_on_line(source, theorem)
        )
        if command.declaration and not source.is_theorem(command):
            keyword = command.declaration.keyword
            raise NotATheoremError(f"{theorem.name}: this `{keyword}` is not a theorem: its type is not a proposition")
        return source, command

    def _pose(self, theorem: Theorem, block: int) -> ProofState:
        if isinstance(theorem, DraftGoal):
            self.worker()
            if (theorem.run, 0, ()) not in self._states:
                self._run_draft(theorem.run, self.check_timeout)
            pause = {"run": self._states[theorem.run, 0, ()], "visit": theorem.visit}
            return self._new_state((theorem, block, ()), "draft_pause", self.check_timeout, pause)
        source, command = self.locate(theorem)
        text = source.text(command.start, command.stop) if block else source.with_proof(command, "sorry")
        fields = {**source.in_place_of(command, text), "block": block}
        return self._new_state((theorem, block, ()), "pose", self.load_timeout, fields)

    def _step(self, state: ProofState, handle: int, tactic: str, timeout: float) -> ProofState:
        key = (state.theorem, state.block, (*state.tactics, tactic))
        return self._new_state(key, "run", timeout, {"state": handle, "text": tactic})

    def _run_draft(self, run: DraftRun, timeout: float) -> Reply:
        state, worker = self._handle(run.state), self.worker()
        handle, reply = worker.request("draft", timeout, state=state, draft=run.fields())
        self._states.keep((run, 0, ()), worker, handle)
        return reply

    def _new_state(
        self, key: tuple[Theorem, int, tuple[str, ...]], op: str, timeout: float, fields: dict[str, Any]
    ) -> ProofState:
        assert self._worker is not None
        handle, reply = self._worker.request(op, timeout, **fields)
        if sum(map(len, reply["goals"])) > MAX_STATE_CHARS:
            self._worker.free(handle)
            raise RequestError(FailureKind.TOO_LARGE, f"the goals are longer than {MAX_STATE_CHARS:,} characters")
        self._states.keep(key, self._worker, handle)
        theorem, block, tactics = key
        remarks = (Remark(one["is_warning"], one["text"], tuple(one["range"])) for one in reply.get("remarks", ()))
        return ProofState(theorem, tactics, tuple(reply["goals"]), block, tuple(remarks))

    def _handle(self, state: ProofState) -> int:
        """Lean's handle on a state, after rebuilding it from its nearest ancestor that Lean still has."""
        self.worker()
        key = (state.theorem, state.block, state.tactics)
        if key not in self._states:
            depths = reversed(range(len(state.tactics)))
            depth = next((depth for depth in depths if (*key[:2], state.tactics[:depth]) in self._states), None)
            if depth is None:
                ancestor = self._pose(state.theorem, state.block)
            else:
                ancestor = ProofState(state.theorem, state.tactics[:depth], (), state.block)
            for tactic in state.tactics[len(ancestor.tactics) :]:
                # These ran before. A machine that is busier now must not lose the state to the tactic limit.
                ancestor = self._step(ancestor, self._handle(ancestor), tactic, self.check_timeout)
        return self._states[key]


def tidied(proof: str) -> str:
    """As it is run. Raises `RequestError` if it is too long."""
    return textwrap.dedent(_within_limit(proof)).strip("\n").rstrip()


def _within_limit(text: str) -> str:
    if len(text) > MAX_PROOF_CHARS:
        raise RequestError(FailureKind.TOO_LARGE, f"the text is longer than {MAX_PROOF_CHARS:,} characters")
    return clean_text(text)


def _failure(theorem: Theorem, error: RequestError) -> Failure:
    """Of a final check, which raises if the fault is the statement's."""
    if error.kind in _POSING_ERRORS:
        raise _cannot_pose(theorem, error) from None
    return error.as_failure()


def _cannot_pose(theorem: Theorem, error: RequestError) -> TheoremError:
    return _POSING_ERRORS.get(error.kind, TheoremError)(f"{theorem.name}: {error}")
