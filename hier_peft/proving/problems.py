"""From what `--theorems` names to the list of theorems in a run."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hier_peft.data.examples import MAX_EXAMPLE_CHARACTERS, BadRow
from hier_peft.data.layouts import Columns, parse_columns
from hier_peft.data.report import Report
from hier_peft.data.sources import open_source, same_split
from hier_peft.data.statements import split_declaration
from hier_peft.errors import HierPeftError
from hier_peft.files import digest, read_text
from hier_peft.lean import FileTheorem, Lean, Statement, Theorem, Toolchain, read_held_out
from hier_peft.lean.imports import digest_of_imports
from hier_peft.lean.theorems import clean_text, imports_of, locate

MINIF2F_HEADER = "import Mathlib\n\nopen BigOperators Real Nat Topology\n"
PROOFNET_HEADER = "import Mathlib\n\nopen Complex Filter Function Metric Finset\nopen scoped BigOperators Topology\n"
BENCHMARKS = {
    "minif2f": ("cat-searcher/minif2f-lean4", MINIF2F_HEADER),
    "proofnet": ("UDACA/proofnet-lean4", PROOFNET_HEADER),
}

_NAME_KEYS = ("name", "full_name", "id", "problem_id")
_STATEMENT_KEYS = ("formal_statement", "statement")
# LLMSTEP's and DeepSeek-Prover's files have these keys, and some of them leave their Mathlib header out.
_MATHLIB_KEYS = ("file_path", "informal_prefix")
_DECLARED_NAME = re.compile(r"^(?:theorem|lemma)\s+([^\s(\[{⦃:]+)", re.MULTILINE)


@dataclass(frozen=True)
class Problem:
    """A theorem under a name that no other in its run has. `informal` is a comment that prompts show above it."""

    name: str
    theorem: Theorem
    informal: str = ""

    @property
    def environment(self) -> str:
        """A Lean process goes on to a theorem with the same value without loading anything again."""
        if isinstance(self.theorem, FileTheorem):
            return self.theorem.path
        return imports_of(self.theorem.source())


def read_problems(
    source: str | Sequence[Theorem],
    lean: Lean,
    split: str | None = None,
    header: str | None = None,
    report: Report | None = None,
    columns: Columns = None,
) -> list[Problem]:
    """`header` takes the place of every row's own. `report` gets notes on what was assumed."""
    report, named = report or Report(), parse_columns(columns)
    if not isinstance(source, str):
        if not source or not all(isinstance(theorem, Theorem) for theorem in source):
            raise HierPeftError("A list of theorems holds Statements and FileTheorems of hier_peft.lean, at least one.")
        _refuse_row_options("the list", split, header, named)
        return _named_apart([Problem(theorem.name, theorem) for theorem in source], report)
    is_benchmark = source.lower() in BENCHMARKS and not Path(source).is_file()
    if is_benchmark and split is None:
        raise HierPeftError(f"{source} has two splits. Choose one with --split valid or --split test.")
    location, usual_header = BENCHMARKS[source.lower()] if is_benchmark else (source, None)
    problems: list[Problem]
    if location.lower().endswith(".lean"):
        _refuse_row_options(source, split, header, named)
        problems = [Problem(theorem.name, theorem) for theorem in lean.find_sorries(Path(source).expanduser())]
        if not problems:
            raise HierPeftError(f"{source} has no theorem with a `sorry` in its proof.")
    else:
        opened = open_source(location, split)
        rows = ((f"{name}, {place}", row) for name, table in opened.tables(report) for place, row in table)
        first = list(itertools.islice(rows, 1))
        if first and _is_held_out(first[0][1]):
            _refuse_row_options(source, split, header, named)
            problems = [Problem(theorem.name, theorem) for theorem in read_held_out(Path(source).expanduser())]
        else:
            renamed = ((where, _by_role(where, row, named)) for where, row in itertools.chain(first, rows))
            chosen = _in_split(renamed, source, split, opened.has_splits, report)
            problems = [_problem(where, row, header, usual_header, report) for where, row in chosen]
    if not problems:
        raise HierPeftError(f"{source} holds no theorems.")
    return _named_apart(problems, report)


def is_held_out_file(source: str) -> bool:
    """Whether `hier-peft extract --held-out` wrote it."""
    if not source.lower().endswith(".jsonl"):
        return False
    rows = (row for _, table in open_source(source, None).tables(Report()) for _, row in table)
    return _is_held_out(next(rows, None))


def _is_held_out(row: Any) -> bool:
    kinds = ({"path", "line", "tactics"}, {"format_version", "name", "statement", "header"})
    return isinstance(row, Mapping) and any(keys <= row.keys() for keys in kinds)


def _refuse_row_options(source: str, split: str | None, header: str | None, columns: Mapping[str, str]) -> None:
    if split is not None or header is not None or columns:
        raise HierPeftError(
            f"The theorems of {source} are posed where they were found, and take no split, header or columns."
        )


def _by_role(where: str, row: Any, columns: Mapping[str, str]) -> Any:
    """The row with each column that the user named under the key that is looked for first."""
    if not isinstance(row, Mapping):
        return row
    if missing := [column for column in columns.values() if column not in row]:
        raise HierPeftError(f"{where}: it has no column {missing[0]!r}, only {list(row)!r:.200}.")
    keys = {"statement": _STATEMENT_KEYS[0], "theorem": _NAME_KEYS[0]}
    return {**row, **{keys.get(role, role): row[column] for role, column in columns.items()}}


def _in_split(
    rows: Iterator[tuple[str, Any]], source: str, split: str | None, is_chosen: bool, report: Report
) -> list[tuple[str, Mapping[str, Any]]]:
    chosen: list[tuple[str, Mapping[str, Any]]] = []
    splits: set[str] = set()
    for where, row in rows:
        if not isinstance(row, Mapping):
            fault = row if isinstance(row, BadRow) else f"it should be an object with named fields, but is {row!r:.60}"
            raise HierPeftError(f"{where}: {fault}.")
        row = {str(key).strip().lower(): value for key, value in row.items()}
        if own_split := _text(where, row, "split").strip():
            splits.add(own_split.lower())
        elif split is not None and not is_chosen:
            raise HierPeftError(f"{where}: the row names no split, so --split {split} cannot choose. Leave it out.")
        if split is None or not own_split or same_split(own_split, split):
            chosen.append((where, row))
    if splits and not chosen:
        raise HierPeftError(f"{source} has no split {split!r}, only {', '.join(sorted(splits)[:10])}.")
    if split is None and len(splits) > 1:
        report.note(f"the theorems belong to several splits ({', '.join(sorted(splits)[:10])}); --split chooses one")
    return chosen


def _problem(
    where: str, row: Mapping[str, Any], header: str | None, usual_header: str | None, report: Report
) -> Problem:
    statement = _text(where, row, *_STATEMENT_KEYS)
    if not statement:
        raise HierPeftError(f"{where}: no statement. Expected {' or '.join(_STATEMENT_KEYS)} in {list(row)!r:.200}.")
    if (declaration := split_declaration(statement)) and declaration[1].split() not in ([], ["by"]):
        statement = declaration[0]  # a `sorry`, or a proof that the search must not be given
    if header is None:
        header = _text(where, row, "header")
    if not header and not imports_of(statement):
        is_headerless = "header" not in row and any(key in row for key in _MATHLIB_KEYS)
        if header := usual_header or (MINIF2F_HEADER if is_headerless else ""):
            report.note(f"rows with no header got {header!r}; --header sets another")
    name = _text(where, row, *_NAME_KEYS).strip() or declared_name(statement) or "example"
    informal = _text(where, row, "informal_prefix").strip()
    return Problem(name, Statement(name, statement, header), informal and informal + "\n")


def declared_name(statement: str) -> str | None:
    return next(reversed(_DECLARED_NAME.findall(statement)), None)


def _text(where: str, row: Mapping[str, Any], *keys: str) -> str:
    for key in keys:
        value = row.get(key)
        value = str(value) if type(value) is int and key in _NAME_KEYS else value
        if not isinstance(value, str | None):
            raise HierPeftError(f"{where}: {key} must be text, not {value!r:.60}.")
        if value and len(value) > MAX_EXAMPLE_CHARACTERS:
            raise HierPeftError(f"{where}: {key} is longer than {MAX_EXAMPLE_CHARACTERS:,} characters.")
        if value and value.strip():
            return clean_text(value).replace("\xa0", " ")
    return ""


def _named_apart(problems: list[Problem], report: Report) -> list[Problem]:
    taken = {problem.name for problem in problems}
    seen: Counter[str] = Counter()
    named = []
    for problem in problems:
        seen[problem.name] += 1
        if seen[problem.name] > 1:
            while (name := f"{problem.name}#{seen[problem.name]}") in taken:
                seen[problem.name] += 1
            problem = replace(problem, name=name)
            report.note("names that repeat are told apart as NAME#2, NAME#3 and so on")
        named.append(problem)
    return named


def digests_of(problems: Sequence[Problem], toolchain: Toolchain) -> dict[str, str]:
    """Of the theorems, and of what they import. They are the same in any order, and wherever the files are kept."""
    files = {}
    for path in {problem.theorem.path for problem in problems if isinstance(problem.theorem, FileTheorem)}:
        with contextlib.suppress(HierPeftError):  # Posing its theorems will give the reason.
            files[path] = read_text(locate(Path(path), [toolchain.project, toolchain.sources, Path()]))
    digests = {path: digest(text) for path, text in files.items()}

    def text(theorem: Theorem) -> str:
        return theorem.source() if isinstance(theorem, Statement) else f"{digests.get(theorem.path, '')}:{theorem.line}"

    texts = sorted((problem.name, text(problem.theorem)) for problem in problems)
    imports = digest_of_imports([*files.values(), *(text for _, text in texts)], toolchain)
    return {"digest": digest(texts), "imported_files": imports}
