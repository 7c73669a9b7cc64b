"""Rows of theorems to what GRPO needs of each: the prompt that a search would give, and what the reward poses."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import datasets

from hier_peft.data import get_prompt_format, read_examples
from hier_peft.data.converting import as_whole_proof
from hier_peft.data.held_out import MARK
from hier_peft.data.layouts import Columns
from hier_peft.data.preparing import Prepared
from hier_peft.data.splitting import WHOLE_PROOF
from hier_peft.errors import HierPeftError
from hier_peft.lean import Lean, Statement, TheoremError, find_toolchain
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean_text.statements import PosedStatement, as_header, declared_name, open_statement
from hier_peft.prompts.examples import IGNORED_LABEL, Example, ProofContext
from hier_peft.sources.report import TOO_LONG, Report
from hier_peft.terminal import progress
from hier_peft.training.arguments import RewardArguments

_TRIED_AT_ONCE = 8
"""So many statements are posed in any case, to show before training whether Lean has what they need."""
_UNPOSED = "statement that Lean cannot pose"


@dataclass
class _Task:
    name: str
    header: str
    statement: str
    first_state: str
    is_held_out: bool
    fault: str | None = None


def prepare_statements(
    lean_options: RewardArguments,
    trust_remote_code: bool,
    source: Any,
    tokenizer: Any,
    prompt_format: str,
    max_length: int,
    split: str | None,
    columns: Columns,
    skip_bad_rows: bool,
    withheld: Collection[str],
) -> Prepared:
    """As `prepare_dataset`, with an example for each theorem and no target. Any proof that a row has is ignored."""
    report, chosen = Report(), get_prompt_format(prompt_format, tokenizer)
    examples = read_examples(source, split, columns, skip_bad_rows, report)
    tasks = list({(task.header, task.statement): task for task in _tasks(examples, lean_options.header)}.values())
    if not tasks:
        raise HierPeftError(f"GRPO needs statements, as in the column formal_statement, and there is none in {report}")
    report.examples, report.prompt_formats = len(tasks), [chosen.name]
    stateless = (task for task in tasks[_TRIED_AT_ONCE:] if chosen.opens_proofs_with_state and not task.first_state)
    _pose([*tasks[:_TRIED_AT_ONCE], *stateless], lean_options, trust_remote_code, report.source)
    if not chosen.opens_proofs_with_state:
        report.note("these prompts show no proof state; --prompt_format deepseek-prover-steps shows the first")
    rows = []
    for task in tasks:
        filled = chosen.at(ProofContext(task.name, task.header, task.statement, ()))
        text = task.first_state if chosen.opens_proofs_with_state else PosedStatement(task.header + task.statement)
        if task.fault or len(ids := filled.prompt_ids(text)) > max_length:
            report.drop_example(_UNPOSED if task.fault else TOO_LONG)
            continue
        rows.append(
            {"prompt": filled.prompt_for_trl(text), "formal_statement": task.statement, "header": task.header}
            | {"input_ids": ids, "labels": [IGNORED_LABEL] * len(ids), "length": len(ids)}
            | {"theorem": task.name, MARK: task.is_held_out, WHOLE_PROOF: True}
        )
    if not rows:
        raise HierPeftError(f"There is nothing to train on in {report}")
    return Prepared(datasets.Dataset.from_list(rows), report)


def _tasks(examples: Iterable[Example], header: str | None) -> Iterator[_Task]:
    for read in examples:
        example = as_whole_proof(read) or read
        context, state = example.context or ProofContext(), example.first_goal
        if example.kind == "step" and context.declaration and context.proof_so_far == ():
            own, statement, state = context.header, context.declaration, example.text
        elif example.kind != "proof":
            continue
        elif example.posed and example.target is not None:
            own, statement = example.posed[0], open_statement(example.posed[1])
        else:
            own, statement = context.header, example.text.removeprefix(context.header)
        top = own if header is None else header.replace("\\n", "\n")  # A shell passes that on as two characters.
        name = example.theorem or declared_name(statement) or ""
        yield _Task(name, as_header(top), statement.rstrip(), state, example.is_held_out)


def _pose(tasks: list[_Task], options: RewardArguments, trust_remote_code: bool, source: str) -> None:
    """Fill in each one's first state, or its fault."""

    def pose(task: _Task, lean: Lean) -> None:
        theorem = Statement(task.name or "statement", task.statement, task.header)
        try:
            task.first_state = lean.pose(theorem).text
            lean.release(theorem)
        except TheoremError as error:
            if lean.machine_faults:  # Leaving it out would also give the ranks different data.
                raise
            task.fault = str(error)

    limits = PoolOptions(workers=options.workers, memory_limit=options.memory_limit)
    pool = LeanPool(find_toolchain(options.project), limits, trust_remote_code=trust_remote_code)
    with pool, progress("Posing statements", len(tasks)) as advance:
        pool.each(sorted(tasks, key=lambda task: task.header), pose, lambda _: advance())
    if all(task.fault for task in tasks):
        raise HierPeftError(
            f"Lean can pose none of the first statements of {source}, such as {tasks[0].fault}\nEach must stand alone "
            "after its header. Give rows that have no imports a --header, and a --project that has them."
        )
