"""Rows of theorems to what GRPO needs of each: its own prompt or a search's, and what the reward poses."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import datasets

from hier_peft.common.config import DEEPSEEK, DEEPSEEK_STEPS
from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import PosedStatement, as_header, declared_name, open_statement
from hier_peft.common.terminal import progress
from hier_peft.common.user_files.report import TOO_LONG, Report
from hier_peft.data.held_out import MARK
from hier_peft.data.layouts import Columns
from hier_peft.data.preparing import Prepared
from hier_peft.data.prompts.answers import statement_in_prompt
from hier_peft.data.prompts.examples import IGNORED_LABEL, Example, ProofContext
from hier_peft.data.prompts.formats import PromptFormat, get_prompt_format
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.data.reading import read_placed_examples
from hier_peft.data.row_examples import as_whole_proof, examples_of
from hier_peft.data.splitting import WHOLE_PROOF
from hier_peft.lean import Lean, Statement, TheoremError, find_toolchain
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.training.arguments import RewardArguments
from hier_peft.training.policies.own_prompts import Prompt, PromptedTheorem, for_trl, with_own_prompts

_TRIED_AT_ONCE = 8
"""So many statements are posed in any case, to show before training whether Lean has what they need."""
_LOOKED_AT = 100
"""So many of the rows' own prompts decide which format they are in."""
_UNPOSED = "statement that Lean cannot pose"


@dataclass
class _Task:
    name: str
    header: str
    statement: str
    first_state: str
    is_held_out: bool
    own_prompt: Example | None = None
    column: str = ""
    """That of `own_prompt`."""
    fault: str | None = None


class StatementReader:
    """For all sources of one run."""

    def __init__(self, lean_options: RewardArguments, trust_remote_code: bool, takes_own_prompts: bool) -> None:
        self._lean_options, self._trust_remote_code = lean_options, trust_remote_code
        self._convert = with_own_prompts if takes_own_prompts else examples_of
        self._first_of_type: dict[type, str] = {}
        """The first theorem whose prompt is text, and the first whose prompt is a list of messages."""

    def prepare(
        self,
        source: Any,
        tokenizer: Any,
        prompt_format: str,
        max_length: int,
        split: str | None,
        columns: Columns,
        skip_bad_rows: bool,
        withheld: Collection[str],
    ) -> Prepared:
        """As `prepare_dataset`, with an example for each theorem and prompt. Any proof that a row has is ignored."""
        report, chosen = Report(), get_prompt_format(prompt_format, tokenizer)
        placed = read_placed_examples(source, split, columns, skip_bad_rows, report, self._convert)
        read = _tasks((example for _, _, example in placed), self._lean_options.header)
        tasks = list({(task.header, task.statement, task.own_prompt): task for task in read}.values())
        if not tasks:
            raise HierPeftError(
                f"GRPO needs statements, as in the column formal_statement, and there is none in {report}"
            )
        _account_for(tasks, chosen, tokenizer, report)
        later = tasks[_TRIED_AT_ONCE:] if chosen.opens_proofs_with_state else []
        stateless = (task for task in later if not task.first_state and not task.own_prompt)
        _pose([*tasks[:_TRIED_AT_ONCE], *stateless], self._lean_options, self._trust_remote_code, report.source)
        rows = []
        for task in tasks:
            prompt, ids = _prompt_of(task, chosen, tokenizer)
            if task.fault or len(ids) > max_length:
                report.drop_example(_UNPOSED if task.fault else TOO_LONG)
                continue
            self._refuse_mixture(prompt, f"{task.name or 'a theorem'} of {report.source}")
            rows.append(
                {"prompt": prompt, "formal_statement": task.statement, "header": task.header}
                | {"input_ids": ids, "labels": [IGNORED_LABEL] * len(ids), "length": len(ids)}
                | {"theorem": task.name, MARK: task.is_held_out, WHOLE_PROOF: True}
            )
        if not rows:
            raise HierPeftError(f"There is nothing to train on in {report}")
        return Prepared(datasets.Dataset.from_list(rows), report)

    def _refuse_mixture(self, prompt: Prompt, theorem: str) -> None:
        self._first_of_type.setdefault(type(prompt), theorem)
        if len(self._first_of_type) > 1:
            raise HierPeftError(
                f"The prompt for {self._first_of_type[list]} is a chat, and that for {self._first_of_type[str]} is "
                "text, but TRL takes one kind. Give every row a prompt of the same kind, or use --prompt_format chat."
            )


def _prompt_of(task: _Task, chosen: PromptFormat, tokenizer: Any) -> tuple[Prompt, list[int]]:
    if task.own_prompt:
        return for_trl(task.own_prompt, chosen, tokenizer)
    filled = chosen.at(ProofContext(task.name, task.header, task.statement, ()))
    text = task.first_state if chosen.opens_proofs_with_state else PosedStatement(task.header + task.statement)
    return filled.prompt_for_trl(text), filled.prompt_ids(text)


def _account_for(tasks: list[_Task], chosen: PromptFormat, tokenizer: Any, report: Report) -> None:
    """Say where the prompts come from, and find the format that the model is to be saved with."""
    report.examples = len(tasks)
    own = [task for task in tasks if task.own_prompt]
    if len(own) < len(tasks):
        report.prompt_formats.append(chosen.name)
        if not chosen.opens_proofs_with_state:
            report.note("these prompts show no proof state; --prompt_format deepseek-prover-steps shows the first")
    for column, count in Counter(task.column for task in own).items():
        report.note(f"{count:,} statements get their row's own prompt, from the column {column!r}")
        report.unused_columns = [name for name in report.unused_columns if name != column]
    report.prompt_formats += dict.fromkeys(_format_of(task, chosen, tokenizer) for task in own[:_LOOKED_AT])


def _format_of(task: _Task, chosen: PromptFormat, tokenizer: Any) -> str | None:
    """The one that asks for a whole proof in the words of the task's own prompt, if there is one."""
    own, _ = _prompt_of(task, chosen, tokenizer)
    asked, _ = statement_in_prompt(own if isinstance(own, str) else own[-1]["content"]) or ("", False)
    if not asked:
        return chosen.name if isinstance(own, str) and chosen.could_write(own) else None
    statement = PosedStatement(open_statement(asked).rstrip())
    names = [name for name in (chosen.name, DEEPSEEK, "chat", *PUBLISHED) if name != DEEPSEEK_STEPS]
    return next((name for name in names if get_prompt_format(name).prompt_for_trl(statement) == own), None)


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
        task = _Task(name, as_header(top), statement.rstrip(), state, example.is_held_out)
        if isinstance(read, PromptedTheorem):
            task.own_prompt, task.column = read.own_prompt, read.column
        yield task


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
