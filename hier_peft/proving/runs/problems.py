"""From what `--theorems` names to the list of theorems in a run."""

import contextlib
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_path, digest, is_lean_file, read_text
from hier_peft.common.lean_text.assembling import is_repeated
from hier_peft.common.lean_text.old_mathlib import (
    BENCHMARKS,
    MINIF2F_HEADER,
    current_header,
    current_statement,
    without_heartbeat_limit,
)
from hier_peft.common.lean_text.statements import declared_name, split_declaration
from hier_peft.common.user_files.opening import open_source
from hier_peft.common.user_files.report import BadRow, Report
from hier_peft.data.column_advice import suggested_columns
from hier_peft.data.held_out import is_held_out, names_benchmark
from hier_peft.data.layouts import COLUMNS_BY_ROLE, Columns, Fields, fold
from hier_peft.data.prompts.examples import MAX_EXAMPLE_CHARACTERS
from hier_peft.data.row_examples import statement_asked
from hier_peft.data.rows import RowReader
from hier_peft.lean import FileTheorem, Statement, Toolchain, read_held_out
from hier_peft.lean.extraction.outputs import is_held_out_row
from hier_peft.lean.imports import digest_of_imports
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.theorems import Theorem, clean_text, imports_of, locate, project_of_held_out
from hier_peft.lean.toolchain.projects import project_around
from hier_peft.proving.runs.lean_files import names_lean_source, note_several_splits, open_theorems
from hier_peft.proving.search.found_steps import is_benchmark_file

# Results are matched by name, so the order of these must stay. Training's other names for a theorem may be its text.
ROLES = COLUMNS_BY_ROLE | {"theorem": ("name", "full_name", "id", "problem_id", "theorem_name")}
# LLMSTEP's and DeepSeek-Prover's files have these keys, and some of them leave their Mathlib header out.
_MATHLIB_KEYS = {"filepath", "informalprefix"}


@dataclass(frozen=True)
class Problem:
    """A theorem under a name that no other in its run has. `informal` is a comment that prompts show above it."""

    name: str
    theorem: Theorem
    informal: str = ""
    rewritten: tuple[str, ...] = ()
    """How a benchmark's row was changed to suit today's Mathlib."""
    row: Statement | None = field(default=None, repr=False)
    """The row before that, for a theorem that comes from one."""
    is_held_out: bool = True
    """Whether it may be meant for evaluation, so that training leaves its proof out."""

    def is_among(self, names: Container[str]) -> bool:
        """Other data may know a row's theorem by the name that it declares."""
        declared = declared_name(self.theorem.statement) if isinstance(self.theorem, Statement) else None
        return self.theorem.name in names or (declared is not None and declared in names)

    @property
    def environment(self) -> str:
        """A Lean process goes on to a theorem with the same value without loading anything again."""
        if isinstance(self.theorem, FileTheorem):
            return self.theorem.path
        return imports_of(self.theorem.text())


def project_of(source: str | Sequence[Theorem]) -> Path | None:
    """The Lake project that theorems belong to when the user names none."""
    if not isinstance(source, str):
        files = (Path(theorem.path) for theorem in source if isinstance(theorem, FileTheorem))
        return next(map(project_around, files), None)
    return project_of_held_out(as_path(source)) if is_held_out_file(source) else project_around(as_path(source))


def read_problems(
    source: str | Sequence[Theorem],
    pool: LeanPool | None = None,
    split: str | None = None,
    header: str | None = None,
    report: Report | None = None,
    columns: Columns = None,
    limit: int | None = None,
) -> list[Problem]:
    """Only Lean files need the `pool`. `header` replaces every row's own. `report` gets notes on what was assumed."""
    report = report or Report()
    row_options = {"--split": split, "--header": header, "--columns": columns or None}
    theorems: Sequence[Theorem]
    if not isinstance(source, str):
        if not source or not all(isinstance(theorem, Theorem) for theorem in source):
            raise HierPeftError("A list of theorems holds Statements and FileTheorems of hier_peft.lean, at least one.")
        _refuse("the list", row_options)
        theorems = source
    elif source and names_lean_source(path := as_path(source)):
        _refuse(source, row_options | {"--split": None} if path.is_dir() else row_options)
        assert pool is not None
        found = open_theorems(path, pool, split, limit, report)
        problems = [Problem(one.name, one, is_held_out=is_benchmark_file(Path(one.path))) for one in found]
        return named_apart(problems, report)[:limit]
    elif is_held_out_file(source):
        _refuse(source, row_options)
        theorems = read_held_out(as_path(source))
    else:
        return named_apart(_read_rows(source, split, header, columns, report), report)[:limit]
    return named_apart([Problem(theorem.name, theorem) for theorem in theorems], report)[:limit]


def is_held_out_file(source: str) -> bool:
    """Whether `hier-peft extract --held-out` wrote it."""
    if not as_path(source).is_file() or is_lean_file(source):
        return False
    rows = (row for _, table in open_source(source, None).tables(Report()) for _, row in table)
    with contextlib.suppress(HierPeftError):  # An archive may have no file for a split that is not named.
        return isinstance(first := next(rows, None), Mapping) and is_held_out_row(first)
    return False


def _refuse(source: str, row_options: Mapping[str, object]) -> None:
    if given := [option for option, value in row_options.items() if value is not None]:
        raise HierPeftError(f"The theorems of {source} are posed where they were found, and take no {given[0]}.")


def _is_benchmark(source: str) -> bool:
    return source.lower() in BENCHMARKS and not Path(source).is_file()


def _read_rows(source: str, split: str | None, header: str | None, columns: Columns, report: Report) -> list[Problem]:
    is_benchmark = _is_benchmark(source)
    if is_benchmark and split is None:
        raise HierPeftError(f"{source} has two splits. Choose one with --split valid or --split test.")
    location, usual_header = BENCHMARKS[source.lower()] if is_benchmark else (source, None)
    reader = RowReader(open_source(location, split), split, columns, report, ROLES)
    problems = []
    for name, place, read in reader:
        try:
            if isinstance(read, BadRow):
                raise read
            problem = problem_in(read[0], header, report, usual_header)
        except BadRow as fault:
            raise HierPeftError(f"{name}, {place}: {fault}.") from None
        has_split = read[0].value("split") or split
        problem = replace(
            problem, is_held_out=is_benchmark or not has_split or is_held_out(read[0], name, reader.split)
        )
        problems.append(for_todays_mathlib(problem, source, name, keep_header=header is not None))
    splits = ", ".join(sorted(reader.splits_seen))
    if not problems:
        raise HierPeftError(
            f"{source} has no split {split!r}, only {splits}." if splits else f"{source} holds no theorems."
        )
    if split is None:
        note_several_splits(reader.splits_seen, report)
    return problems


def problem_in(fields: Fields, header: str | None, report: Report, usual_header: str | None = None) -> Problem:
    statement = _text(fields, "statement") or statement_asked(fields) or _text(fields, "full_proof")
    if not statement and "statement" in fields.column_of:
        raise BadRow(f"{fields.column_of['statement']!r} is empty, so there is no statement")
    if not statement:
        raise BadRow(
            f"no statement in the columns {list(fields.row)!r:.200}. Expected formal_statement, statement or "
            "theoremStatement; name yours, perhaps as in " + suggested_columns(fields, [("statement",)])
        )
    if header is None:
        header = _text(fields, "header")
    if not header and not imports_of(statement):
        is_headerless = "header" not in fields.column_of and not _MATHLIB_KEYS.isdisjoint(map(fold, fields.row))
        if header := usual_header or (MINIF2F_HEADER if is_headerless else ""):
            report.note(f"rows with no header got {header!r}; --header sets another")
    name = fields.theorem or declared_name(statement) or "example"
    informal = _text(fields, "informal_prefix").strip()
    informal = "" if is_repeated(informal, statement) else informal
    theorem = Statement(name, statement, header)
    return Problem(name, theorem, informal and informal + "\n", row=theorem)


def for_todays_mathlib(problem: Problem, source: str, file: str, keep_header: bool) -> Problem:
    """Rewritten if it is a row of miniF2F or ProofNet. A copy goes by the name of its file, or of that one's folder."""
    assert problem.row is not None
    benchmark = "/".join(Path(file).parts[-2:] + Path(source).parts[-1:])
    is_copy = names_benchmark(benchmark) and "Mathlib" in imports_of(problem.row.text())
    if not (is_copy or _is_benchmark(source)):
        return problem
    statement, changes = current_statement(problem.row.statement)
    header = problem.row.header if keep_header else current_header(problem.row.header)
    if not keep_header and "f2f" in benchmark.lower() and "Mathlib" in header:
        header = without_heartbeat_limit(header)
    if header != problem.row.header:
        changes.append("the header")
    return replace(problem, theorem=Statement(problem.name, statement, header), rewritten=tuple(changes))


def rewrite_notes(problems: Sequence[Problem]) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for problem in problems:
        for change in problem.rewritten:
            names.setdefault(change, []).append(problem.name)
    for change, changed in names.items():
        listed = "every row" if len(changed) == len(problems) > 1 else ", ".join(changed)
        yield f"rewrote {change} for today's Mathlib, in {listed}"


def _text(fields: Fields, role: str) -> str:
    text = fields.optional_text(role)
    if len(text) > MAX_EXAMPLE_CHARACTERS:
        raise BadRow(f"{fields.column_of[role]!r} is longer than {MAX_EXAMPLE_CHARACTERS:,} characters")
    return clean_text(text) if text.strip() else ""


def named_apart(problems: list[Problem], report: Report) -> list[Problem]:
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
        return theorem.text() if isinstance(theorem, Statement) else f"{digests.get(theorem.path, '')}:{theorem.line}"

    texts = sorted((problem.name, text(problem.theorem)) for problem in problems)
    identities = sorted((problem.name, _identity(problem) or text(problem.theorem)) for problem in problems)
    imports = digest_of_imports([*files.values(), *(text for _, text in texts)], toolchain)
    return {"digest": digest(identities), "texts": digest(texts), "imported_files": imports}


def _identity(problem: Problem) -> str | None:
    """A statement without its proof, by which runs are matched. Stored runs hold its digest, so it must not change."""
    if problem.row and (parts := split_declaration(problem.row.statement)) and parts[1].split() not in ([], ["by"]):
        return replace(problem.row, statement=parts[0]).source()
    theorem = problem.row or problem.theorem
    return theorem.source() if isinstance(theorem, Statement) else None
