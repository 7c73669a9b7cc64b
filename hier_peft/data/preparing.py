"""Any data to a tokenized, memory-mapped `datasets.Dataset`, built once and in constant memory."""

import atexit
import dataclasses
import itertools
import json
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import pyarrow

from hier_peft import __version__
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import digest, locked, read_record, replacing, write_record
from hier_peft.common.terminal import progress, warn
from hier_peft.common.user_files.folders import evaluation_split, same_split
from hier_peft.common.user_files.opening import open_source
from hier_peft.common.user_files.report import NESTED, NO_PROOF, TOO_LONG, Report
from hier_peft.data.held_out import MARK
from hier_peft.data.layouts import Columns, parse_columns
from hier_peft.data.prompts.background import proofs_shown
from hier_peft.data.prompts.encoding import Encoded, Encoder
from hier_peft.data.prompts.examples import IGNORED_LABEL, Example
from hier_peft.data.prompts.formats import TEMPLATES, PromptFormat, get_prompt_format
from hier_peft.data.prompts.tokenizer import check_tokenizer, tokenizer_fingerprint, warn_of_lost_start
from hier_peft.data.reading import read_examples
from hier_peft.data.splitting import PROOFS_SHOWN, WHOLE_PROOF
from hier_peft.taggers.guess import prover_of

CACHE_FORMAT_VERSION = 7
"""Raise it whenever the same input would be prepared differently."""
REJECTED = "rejected_ids"
_FIXES = {
    TOO_LONG: "Raise max_length.",
    NO_PROOF: "Training needs proofs, not only statements.",
    NESTED: "Choose a prompt format that does not show the proof so far.",
}
_SCHEMA = pyarrow.schema(
    {
        "input_ids": pyarrow.list_(pyarrow.int32()),
        "labels": pyarrow.list_(pyarrow.int32()),
        "length": pyarrow.int32(),
        "theorem": pyarrow.string(),
        MARK: pyarrow.bool_(),
        WHOLE_PROOF: pyarrow.bool_(),
    }
)


class Prepared(NamedTuple):
    dataset: datasets.Dataset
    """Columns `input_ids`, `labels` (-100 on the prompt), `length` and `theorem` (empty if the data names none), and
    for `split_by_theorem`, `held_out`, `is_whole_proof` and, if the prompts have a context, `proofs_shown`.
    Preference pairs have their chosen answer as the target, and the other in `rejected_ids`."""
    report: Report


def prepare_dataset(
    source: Any,
    tokenizer: Any,
    prompt_format: str | PromptFormat = "llmstep",
    max_length: int = 1024,
    split: str | None = None,
    columns: Columns = None,
    skip_bad_rows: bool = False,
    withheld: Collection[str] = (),
) -> Prepared:
    """Read, format and tokenize `source`, or load the result of an earlier call. Ranks may call it at once.

    With no `split`, a source that has training rows beside validation or test rows gives only the training rows.
    No context shows a step of the theorems that are named in `withheld`.
    """
    check_tokenizer(tokenizer)
    warn_of_lost_start(tokenizer)
    chosen = get_prompt_format(prompt_format, tokenizer)
    settings = (chosen, max_length, parse_columns(columns), skip_bad_rows, frozenset(withheld))
    dataset, report = _prepare(source, split, tokenizer, *settings)
    splits = report.splits
    if split is None and any(same_split(one, "train") for one in splits) and evaluation_split(splits):
        if isinstance(source, Iterator):
            raise HierPeftError(f"The rows belong to several splits ({', '.join(splits)}). Choose one with split=.")
        dataset, report = _prepare(source, "train", tokenizer, *settings)
        report.note(f"the rows belong to several splits ({', '.join(splits)}), so only those of 'train' are used")
    if too_long := report.left_out.get(TOO_LONG):
        message = f"{too_long:,} examples of {report.source} are left out: they do not fit max_length={max_length}."
        warn(message, stacklevel=2)
    return Prepared(dataset, report)


def _prepare(
    source: Any,
    split: str | None,
    tokenizer: Any,
    prompt_format: PromptFormat,
    max_length: int,
    columns: dict[str, str],
    skip_bad_rows: bool,
    withheld: frozenset[str],
) -> Prepared:
    opened, report = open_source(source, split), Report()
    encoder = Encoder(tokenizer, prompt_format, max_length, report)
    settings = [tokenizer_fingerprint(tokenizer), prompt_format.name, max_length, split, columns, skip_bad_rows]
    folder = _cache_folder(opened.fingerprint, [*settings, sorted(withheld)])
    rows_file, report_file = folder / "examples.arrow", folder / "report.json"
    with locked(folder / "lock"):
        # The report is written last, so a run that was interrupted leaves nothing that counts.
        if not (report_file.is_file() and rows_file.is_file()):
            examples = _with_targets(read_examples(opened, split, columns, skip_bad_rows, report), encoder)
            if withheld:
                examples = (example.withholding(withheld.__contains__) for example in examples)
            _write_rows(rows_file, encoder.batches(examples), report, "context" in prompt_format.fields)
            write_record(report_file, {"report": dataclasses.asdict(report)}, CACHE_FORMAT_VERSION)
    report = Report(**read_record(report_file, CACHE_FORMAT_VERSION)["report"])
    return Prepared(datasets.Dataset.from_file(str(rows_file)), report)


def _cache_folder(fingerprint: str | None, settings: list[Any]) -> Path:
    root = Path(datasets.config.HF_DATASETS_CACHE) / "hier_peft"
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HierPeftError(f"The prepared data cannot be cached: {error}. HF_DATASETS_CACHE sets where.") from error
    if fingerprint is None:
        folder = Path(tempfile.mkdtemp(prefix="once-", dir=root))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return folder
    key = json.dumps([CACHE_FORMAT_VERSION, __version__, fingerprint, *settings], sort_keys=True)
    return root / digest(key)


def _with_targets(examples: Iterable[Example], encoder: Encoder) -> Iterator[Example]:
    report = encoder.report
    for example in examples:
        if example.target is None:
            report.drop_example(NO_PROOF)
            continue
        if example.kind == "proof" and encoder.format.name in TEMPLATES:
            report.note(f"{encoder.format.name!r} is a format for steps; whole proofs suit 'deepseek-prover' or 'chat'")
        yield example


def _is_whole_proof(example: Example) -> bool:
    if example.kind in ("step", "proof"):
        return example.kind == "proof"
    return prover_of(example.question) is None  # A finished prompt or a chat is a step if it shows a state.


def _write_rows(path: Path, batches: Iterable[list[Encoded]], report: Report, shows_context: bool) -> None:
    schema = _SCHEMA.append(pyarrow.field(PROOFS_SHOWN, pyarrow.list_(pyarrow.string()))) if shows_context else _SCHEMA
    batches = filter(None, batches)
    first = list(itertools.islice(batches, 1))
    if has_pairs := bool(first and first[0][0].example.rejected):
        schema = schema.append(pyarrow.field(REJECTED, pyarrow.list_(pyarrow.int32())))
        report.note("only DPO uses the rejected answers")
    # Replacing leaves an older file intact for a process that has it mapped.
    with replacing(path) as file, pyarrow.ipc.new_stream(file, schema) as writer, progress("Preparing") as advance:
        for batch in itertools.chain(first, batches):
            prompts, targets, examples, rejected = zip(*batch, strict=True)
            columns = [
                [prompt + target for prompt, target in zip(prompts, targets, strict=True)],
                [[IGNORED_LABEL] * len(one.prompt_ids) + one.target_ids for one in batch],
                [len(one.prompt_ids) + len(one.target_ids) for one in batch],
                [example.theorem for example in examples],
                [example.is_held_out for example in examples],
                list(map(_is_whole_proof, examples)),
            ]
            if shows_context:
                columns.append([proofs_shown(example.background or "") for example in examples])
            if has_pairs:
                columns.append(list(rejected))
            writer.write_batch(pyarrow.record_batch(columns, schema=schema))
            advance(len(batch))
        if not report.examples:
            fix = next((fix for reason, fix in _FIXES.items() if reason in report.left_out), "")
            raise HierPeftError(f"There is nothing to train on in {report}\n{fix}")
