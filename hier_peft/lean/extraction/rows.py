"""Whole proofs that come as rows of a data set, to training steps."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import as_header, before_last_theorem
from hier_peft.common.user_files.report import NO_PROOF, Report
from hier_peft.data.reading import read_placed_examples
from hier_peft.data.row_examples import as_whole_proof
from hier_peft.data.step_rows import Origin
from hier_peft.lean.client import Lean
from hier_peft.lean.extraction.settings import ExtractSettings
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.results import Failure, TheoremError
from hier_peft.lean.source import Command, Source
from hier_peft.lean.steps import FileSteps
from hier_peft.lean.theorems import Statement, imports_of
from hier_peft.lean.toolchain.finding import MissingImportError
from hier_peft.lean.worker import RequestError

ROWS_A_BATCH = 64


@dataclass(frozen=True)
class ProofRow:
    """`statement` is all that precedes the theorem's proof, the header too. `name` may be empty."""

    file: str
    place: str
    name: str
    statement: str
    proof: str
    is_held_out: bool = False
    posed: Statement | None = None
    """What the proof must prove, if the row says so apart from it."""


@dataclass(frozen=True)
class RowBatch:
    """Rows with the same imports, which are extracted, saved and resumed together."""

    label: str
    rows: tuple[ProofRow, ...]


def read_proof_rows(source: str, settings: ExtractSettings, report: Report) -> Iterator[ProofRow]:
    header = settings.header
    examples = read_placed_examples(source, settings.split, settings.columns, settings.skip_bad_rows, report)
    for file, place, read in examples:
        example = as_whole_proof(read) or read
        if example.kind != "proof":
            raise HierPeftError(
                f"{file}, {place}: it holds a {example.kind}, not a whole proof. Extraction needs the columns "
                "formal_statement and formal_proof, or full_proof, or a prompt with the statement in a fence; "
                "name yours as in --columns statement=A,proof=B."
            )
        if example.target is None:
            report.drop_example(NO_PROOF)
            continue
        own = example.context.header if example.context else ""
        statement = example.text if header is None else as_header(header) + example.text.removeprefix(own)
        posed = example.posed and Statement(
            "its statement", example.posed[1], example.posed[0] if header is None else header
        )
        yield ProofRow(file, place, example.theorem, statement, example.target, example.is_held_out, posed)
    if not report.examples:
        raise HierPeftError(f"There is no proof to extract in {report}")


def in_batches(rows: Sequence[ProofRow]) -> Iterator[RowBatch]:
    """Rows with the same imports come together, and among them those with the same header. Otherwise order is kept."""
    groups: dict[str, dict[str, list[ProofRow]]] = {}
    for row in rows:
        header = before_last_theorem(row.statement)
        groups.setdefault(imports_of(header), {}).setdefault(header, []).append(row)
    for by_header in groups.values():
        ordered = itertools.chain.from_iterable(by_header.values())
        while batch := tuple(itertools.islice(ordered, ROWS_A_BATCH)):
            yield RowBatch(f"{batch[0].file}, {len(batch)} rows from {batch[0].place}", batch)


class RowExtractor:
    """On one Lean process, which loads again only what a row does not share with the row before it."""

    def __init__(self, lean: Lean, retriever: Retriever | None) -> None:
        self._lean, self._retriever, self._reader = lean, retriever, Reader(lean, is_outlining=retriever is not None)

    def extract(self, batch: RowBatch) -> FileSteps:
        result = FileSteps()
        for row in batch.rows:
            earlier_faults = len(self._lean.machine_faults)
            try:
                self._extract_row(row, result)
            except MissingImportError as error:
                return FileSteps(errors=[str(error)])
            except RequestError as error:
                name = f" ({row.name})" if row.name else ""
                causes = result.errors if self._lean.machine_faults[earlier_faults:] else result.rejected
                causes.append(f"{row.file}, {row.place}{name}: {' '.join(str(error).split())[:500]}")
        return result

    def _extract_row(self, row: ProofRow, result: FileSteps) -> None:
        statement_end = len(row.statement.rstrip().encode())
        source, recorded = self._reader.open_row(row.statement + row.proof, row.file, statement_end), None
        while not source.errors and not (command := source.commands[-1]).is_end:
            has_proof = command.declaration is not None and command.declaration.value_start is not None
            read = self._reader.read_next()
            recorded = read if statement_end <= command.stop and has_proof and read.is_theorem else recorded
        for _, message in source.errors + source.commands[-1].parse_errors:
            raise RequestError("error", message)
        if recorded is None:
            raise RequestError("error", "it proves no theorem: the type of what it declares is not a proposition")
        command = recorded.command
        line = int(re.sub(r"\D", "", row.place))
        name = row.name or (command.declaration and command.declaration.name) or f"{row.file}:{line}"
        origin = Origin(theorem=name, file=row.file, line=line)
        if row.is_held_out:
            origin["held_out"] = True
        rows = recorded.rows(source, origin, source.text(0, command.start).lstrip())
        if retriever := self._retriever:
            scope = retriever.after(self._reader.outline(before=command), retriever.imports_of(source))
            for step, (_, mentions) in zip(rows, recorded.steps, strict=True):
                step["context"] = scope.offer(step["state"], mentions).text
        self._require_proved(row, source, command)
        result.steps += rows
        result.skipped.update(recorded.skipped)

    def _require_proved(self, row: ProofRow, source: Source, command: Command) -> None:
        """The row must prove the statement that it gives apart, if any, and the theorem whose steps are taken."""
        own = " " * source.column(command.start) + source.text(command.start, command.stop)
        if (posed := row.posed) is not None:
            if not imports_of(posed.text()):
                posed = replace(posed, header=source.short_header(command) + posed.header)
            if self._check(posed, (row.statement + row.proof).removeprefix(posed.header), source).endswith(own.strip()):
                return
        if not source.is_trusted:
            self._check(Statement("its statement", own, source.text(0, command.start)), own, source)

    def _check(self, theorem: Statement, answer: str, source: Source) -> str:
        """Returns the code that was proved. A trusted row may have axioms and run code, and so has none."""
        try:
            check = self._lean.check_trusted if source.is_trusted else self._lean.check_answer
            verdict = check(theorem, answer, source.timeout)
        except TheoremError as error:
            raise RequestError("error", str(error)) from None
        if isinstance(verdict, Failure):
            raise RequestError(verdict.kind, verdict.message)
        return verdict.declaration if verdict else ""
