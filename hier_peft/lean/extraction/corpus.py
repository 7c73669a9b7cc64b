"""Many Lean files and rows to one data set: extracted in parallel and resumably, and split by theorem."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from hier_peft.common.files import digest, json_line, replacing, writing
from hier_peft.common.job_folder import JobFolder
from hier_peft.common.journal import Journal
from hier_peft.common.lean_text.statements import declared_name
from hier_peft.common.terminal import note, progress
from hier_peft.data.step_rows import STEPS_FORMAT_VERSION, StepRow, marked
from hier_peft.lean.build import build_program
from hier_peft.lean.client import Lean
from hier_peft.lean.extraction.contexts import FileContexts
from hier_peft.lean.extraction.lean_files import LeanFile, extract_file
from hier_peft.lean.extraction.outputs import Extraction, Outputs
from hier_peft.lean.extraction.rows import RowBatch, RowExtractor
from hier_peft.lean.extraction.settings import ExtractSettings
from hier_peft.lean.imports import import_graph
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.index.withheld import Withheld
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.steps import FileSteps
from hier_peft.lean.theorems import Draw, FileTheorem, Statement, Theorem, held_out_row
from hier_peft.lean.toolchain.finding import Toolchain

_LOCK = "lock"
Job = LeanFile | RowBatch
"""What is extracted, saved and resumed as one."""


def extract_corpus(
    jobs: Sequence[Job], toolchain: Toolchain, outputs: Outputs, settings: ExtractSettings
) -> Extraction:
    """Do `jobs` and write their steps in order. Finished ones wait in `outputs.parts` until all have succeeded."""
    extraction = Extraction(
        outputs.steps, sum(isinstance(job, LeanFile) for job in jobs), rows=sum(map(_row_count, jobs))
    )
    folder = JobFolder(outputs.parts, "journal.jsonl")
    journal = folder.journal
    pool = LeanPool(toolchain, settings, load_timeout=settings.timeout, trust_remote_code=settings.trust_remote_code)
    withheld = _withheld(jobs, outputs.draw)
    retriever = Retriever(toolchain, pool, withheld) if settings.context else None
    with pool, folder.claimed(_LOCK, f"Another extraction is writing {outputs.steps}."):
        folder.resume([outputs.steps, outputs.held_out_steps, outputs.held_out_theorems])
        build = f"{build_program(toolchain).name} {settings.trust_remote_code} {settings.context}"
        for_rows = build + digest(outputs.draw, sorted(withheld.names))  # A row's steps are stored with their context.
        keys = {job: _fingerprint(job, for_rows if isinstance(job, RowBatch) else build) for job in jobs}
        pending = {}
        for job, key in keys.items():
            if (earlier := journal.get(key)) and not earlier["errors"]:
                extraction.resumed_files += isinstance(job, LeanFile)
                extraction.resumed_rows += _row_count(job)
            else:
                pending[job] = key
        contexts = FileContexts(retriever, journal, [job.path for job in pending if isinstance(job, LeanFile)])
        _extract_all(pending, pool, contexts, journal)
        with contextlib.suppress(_WouldLoseTheorems):
            results = (
                (
                    job,
                    contexts.steps(key, job.path) if isinstance(job, LeanFile) else FileSteps(**journal.get(key) or {}),
                )
                for job, key in keys.items()
            )
            _write(results, outputs, extraction, toolchain.project)
        # After a failure it stays, so that the same command tries only the failed files again.
        if not extraction.errors:
            folder.remove(_LOCK)
    return extraction


class _WouldLoseTheorems(Exception):
    """It leaves the block in which the outputs are drafted, and so drops the drafts."""


def _row_count(job: Job) -> int:
    return len(job.rows) if isinstance(job, RowBatch) else 0


def _withheld(jobs: Sequence[Job], draw: Draw) -> Withheld:
    """A row's header may hold the proof of another row, under the name that it declares."""
    rows = (row for job in jobs if isinstance(job, RowBatch) for row in job.rows)
    held = (row for row in rows if row.is_held_out or (row.name and draw.holds_out(row.name)))
    names = frozenset(filter(None, (name for row in held for name in (row.name, declared_name(row.statement)))))
    return Withheld(names, frozenset([draw] if draw.share else []), is_for_training=True)


def _fingerprint(job: Job, build: str) -> str:
    if isinstance(job, RowBatch):
        return digest(STEPS_FORMAT_VERSION, build, job.label, job.rows)
    content = b""
    # An unreadable file is reported when its turn comes.
    with contextlib.suppress(OSError), job.path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").digest()
    return digest(STEPS_FORMAT_VERSION, build, job.label, content)


def _extract_all(keys: Mapping[Job, str], pool: LeanPool, contexts: FileContexts, journal: Journal) -> None:
    retriever, paths = contexts.retriever, [job.path for job in keys if isinstance(job, LeanFile)]
    # With its imports done before it, a file's contexts can be made while Lean is at the next ones.
    order = {path: place for place, path in enumerate(import_graph(paths, pool.toolchain))}
    jobs = sorted(keys, key=lambda job: order[job.path] if isinstance(job, LeanFile) else len(order))
    extractors = {lean: RowExtractor(lean, retriever) for lean in pool.leans}
    said: set[str] = set()  # Every batch of a data set would report the same missing import.

    def extract(job: Job, lean: Lean) -> tuple[Job, FileSteps]:
        if isinstance(job, RowBatch):
            return job, extractors[lean].extract(job)
        result = extract_file(job.path, job.label, lean, retriever)
        if retriever and result.steps:  # Here, where there is a process to read them with.
            retriever.index.outlines(path for path in map(Path, result.imports) if path not in order)
        return job, result

    def record(done: tuple[Job, FileSteps]) -> None:
        job, result = done
        journal.add({"key": keys[job], **vars(result)})
        if result.errors and result.errors[0] not in said:
            said.add(result.errors[0])
            more = f"\n(and {len(result.errors) - 1} more in this file)" if result.errors[1:] else ""
            note(f"error: {result.errors[0]}{more}")
        if isinstance(job, LeanFile):
            contexts.on_extracted(keys[job], job.path, result)
        advance(_row_count(job) or 1)

    with progress("Extracting", sum(_row_count(job) or 1 for job in keys)) as advance:
        pool.each(jobs, extract, record)


def _write(
    results: Iterator[tuple[Job, FileSteps]], outputs: Outputs, extraction: Extraction, project: Path | None
) -> None:
    held: set[Theorem] = set()
    missing = outputs.earlier_theorems()
    with contextlib.ExitStack() as stack:
        kept = stack.enter_context(replacing(outputs.steps))
        if outputs.held_out_share:
            held_steps = stack.enter_context(replacing(outputs.held_out_steps))
            held_theorems = stack.enter_context(replacing(outputs.held_out_theorems))
        for job, result in results:
            extraction.skipped.update(result.skipped)
            extraction.rejected += result.rejected
            extraction.nested_steps += sum(step["block"] > 0 for step in result.steps)
            if result.errors:
                extraction.errors[job.label] = result.errors
            for _, group in itertools.groupby(result.steps, itemgetter("theorem", "file", "line")):
                steps = list(group)
                missing.discard(steps[0]["theorem"])
                if outputs.draw.holds_out(steps[0]["theorem"]):
                    # A data set may have several proofs of one theorem, and a search should meet it once.
                    if (theorem := replace(_theorem_of(steps[0], job), draw=outputs.draw)) not in held:
                        held.add(theorem)
                        held_theorems.write(json_line(held_out_row(theorem, project, outputs.held_out_theorems)))
                    held_steps.writelines(map(json_line, marked(steps, is_held_out=True)))
                    extraction.held_out_steps += len(steps)
                else:
                    kept.writelines(map(json_line, steps))
                    extraction.theorems += 1
                    extraction.steps += len(steps)
        extraction.held_out_theorems = len(held)
        if missing and (extraction.has_failed or not extraction.steps + extraction.held_out_steps):
            extraction.kept_earlier_output = True
            note(f"{outputs.steps} stays as it was: it has {len(missing):,} theorems that this run did not give.")
            raise _WouldLoseTheorems
        # Before the new steps are there, so that no interruption leaves these beside them.
        for stale in outputs.stale_files():
            with writing(stale):
                stale.unlink()
            note(f"Removed {stale}, which an earlier extraction wrote: its theorems are no longer held out.")


def _theorem_of(first_step: StepRow, job: Job) -> Theorem:
    if isinstance(job, RowBatch):
        return Statement(first_step["theorem"], first_step["declaration"] or "", first_step["header"])
    return FileTheorem(first_step["theorem"], job.locator, first_step["line"], tuple(first_step["proof"]))
