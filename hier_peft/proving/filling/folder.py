"""The folder of `hier-peft fill`: each search's outcome, from which a run resumes, and the steps that were found."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hier_peft.common.files import json_line, read_rows, write_whole
from hier_peft.common.job_folder import JobFolder
from hier_peft.common.settings import checked
from hier_peft.common.user_files.folders import FOUND_STEPS_NAME
from hier_peft.data.step_rows import STEPS_FORMAT_VERSION, StepRow
from hier_peft.proving.search.result import Result, Trace

SEARCHES_NAME = "searches.jsonl"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Searched:
    """What filling needs of one round of a search. `seconds` and `tried` are those of that round alone."""

    proof: list[str]
    states: list[str]
    message: str
    sources: list[str] = field(default_factory=list)
    contexts: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    seconds: float = 0.0
    tried: dict[str, int] = field(default_factory=dict)
    rejected: dict[str, int] = field(default_factory=dict)
    closest_tactics: list[str] = field(default_factory=list)
    closest_state: str = ""
    cited_holes: list[str] = field(default_factory=list)
    """The declarations with a `sorry` on which the proof rests."""
    is_progress: bool = False
    file_digest: str = ""
    stamp: str = ""
    """Of the file's text, and without a proof also of what that had for the goal."""

    @classmethod
    def of(cls, result: Result, trace: Trace, seconds: float) -> Self:
        return cls(
            proof=result.proof,
            states=trace.states,
            message=result.message or "",
            sources=result.sources,
            contexts=trace.contexts,
            written=trace.written,
            seconds=seconds,
            tried=dict(trace.tried),
            rejected=dict(result.rejected),
            closest_tactics=list(trace.closest.tactics) if trace.closest else [],
            closest_state=trace.closest.text if trace.closest else "",
            is_progress=trace.is_progress,
        )

    def after(self, earlier: "Searched | None") -> "Searched":
        """One account of two rounds, of which the earlier found no proof."""
        if earlier is None:
            return self
        closer = self if self.proof or self.is_progress or (self.closest_state and not earlier.is_progress) else earlier
        tried = dict(Counter(earlier.tried) + Counter(self.tried))
        return replace(closer, message=self.message, seconds=earlier.seconds + self.seconds, tried=tried)


class FillFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.steps_path = path, path / FOUND_STEPS_NAME
        self._folder = JobFolder(path, SEARCHES_NAME, FORMAT_VERSION)
        self._searches = self._folder.journal

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self._searches.path.exists():
            self._folder.refuse_existing([self.steps_path])
        with self._folder.claimed(".locks/fill", f"Another `hier-peft fill` is writing to {self.path}."):
            self._folder.resume([self.steps_path])
            yield

    @property
    def has_searches(self) -> bool:
        return self._searches.path.stat().st_size > 0

    def get(self, key: str) -> Searched | None:
        row = self._searches.get(key)
        return None if row is None else checked(f"A row of {self._searches.path}", Searched, row)

    def add(self, key: str, searched: Searched) -> None:
        self._searches.add({"key": key, **asdict(searched)})

    def add_steps(self, proofs: Sequence[Sequence[StepRow]]) -> int:
        """Those of earlier runs stay, since their holes may be gone. Returns how many steps there are now."""
        earlier: list[list[Mapping[str, Any]]] = []
        for _, row in read_rows(self.steps_path, STEPS_FORMAT_VERSION) if self.steps_path.exists() else ():
            if "declaration" in row or not earlier:
                earlier.append([])
            earlier[-1].append(row)
        distinct = {
            json.dumps([[row.get(key) for key in ("file", "theorem", "state", "tactic")] for row in proof]): proof
            for proof in (*earlier, *proofs)
        }
        lines = [json_line(row) for proof in distinct.values() for row in proof]
        write_whole(self.steps_path, b"".join(lines))
        return len(lines)
