"""The folder of `hier-peft fill`: each search's outcome, from which a run resumes, and the steps that were found."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hier_peft.data.step_rows import STEPS_FORMAT_VERSION
from hier_peft.errors import HierPeftError
from hier_peft.files import json_line, locked, parse_record, read_rows, write_whole, writing
from hier_peft.proving.found_steps import Row
from hier_peft.sources.folders import FOUND_STEPS_NAME

SEARCHES_NAME = "searches.jsonl"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Searched:
    """`states` are those before each tactic of `proof`. Without a proof, `message` says why."""

    proof: list[str] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    message: str = ""


class FillFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.steps_path = path, path / FOUND_STEPS_NAME
        self._searches_path = path / SEARCHES_NAME
        self._searches: dict[str, Searched] = {}
        self._lock = threading.Lock()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.path.is_file() or (self.steps_path.exists() and not self._searches_path.exists()):
            raise HierPeftError(f"{self.path} holds other work than that of `fill`. Choose another --output.")
        with locked(self.path / ".locks" / "fill", f"Another `hier-peft fill` is writing to {self.path}."):
            self._read()
            yield

    def get(self, key: str) -> Searched | None:
        return self._searches.get(key)

    def add(self, key: str, searched: Searched) -> None:
        with self._lock, writing(self.path), self._searches_path.open("ab") as file:
            file.write(json_line({"format_version": FORMAT_VERSION, "key": key, **asdict(searched)}))
            self._searches[key] = searched

    def add_steps(self, proofs: Sequence[Sequence[Row]]) -> int:
        """Those of earlier runs stay, since their holes may be gone. Returns how many steps there are now."""
        earlier: list[list[Row]] = []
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

    def _read(self) -> None:
        with writing(self.path), self._searches_path.open("a+b") as file:
            file.seek(0)
            *lines, cut_off = file.read().split(b"\n")
            for number, line in enumerate(lines, 1):
                match parse_record(line, where := f"{self._searches_path}, line {number}", FORMAT_VERSION):
                    case {"key": str(key), "proof": [*proof], "states": [*states], "message": str(message)}:
                        self._searches[key] = Searched(proof, states, message)
                    case _:
                        raise HierPeftError(f"{where}: `fill` did not write this. Choose another --output.")
            if cut_off[:1] not in (b"", b"{") or (cut_off and not lines and b'"key"' not in cut_off):
                raise HierPeftError(f"{self._searches_path}: `fill` did not write this. Choose another --output.")
            file.truncate(file.tell() - len(cut_off))  # A run was killed in mid-row.
