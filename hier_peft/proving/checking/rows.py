"""From rows of statements and answers to what the judge takes."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple, cast

from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import open_statement
from hier_peft.common.user_files.opening import open_source
from hier_peft.common.user_files.report import BadRow, Report
from hier_peft.data.column_advice import suggested_columns
from hier_peft.data.layouts import Fields, describe, fold, parse_columns
from hier_peft.data.prompts.answers import code_in_answer
from hier_peft.data.prompts.chat import THINK, opens_reasoning
from hier_peft.data.prompts.examples import REASONING_KEYS
from hier_peft.data.rows import RowReader
from hier_peft.lean.extraction.settings import TheoremRowOptions
from hier_peft.lean.theorems import Statement, Theorem
from hier_peft.proving.checking.verdict import Answer
from hier_peft.proving.runs.problems import ROLES, Problem, for_todays_mathlib, named_apart, problem_in, rewrite_notes

CUT_REASON = "length"
"""The `finish_reason` of an answer that stopped at its limit of tokens."""
_ANSWER_ROLES = ("answer", "completion", "full_proof", "proof")


class Attempt(NamedTuple):
    """`number` counts the answers to one theorem, from 1."""

    name: str
    number: int
    answer: Answer


def answer_code(answer: Any, starts_in_reasoning: bool = False) -> tuple[str, ...]:
    """Of text, or of the assistant's last turn among chat messages."""
    if isinstance(answer, list | Mapping):
        messages = answer if isinstance(answer, list) else [answer]
        if not all(isinstance(message, Mapping) for message in messages):
            raise BadRow(f"an answer should be text or chat messages, but is {describe(answer)}")
        said = [message for message in messages if message.get("role", "assistant") == "assistant"]
        answer = said[-1].get("content") if said else ""
        if said and any(said[-1].get(key) for key in REASONING_KEYS):
            starts_in_reasoning = False  # It has been taken out of the content.
        if isinstance(answer, list):
            answer = "".join(part.get("text") or "" for part in answer if isinstance(part, Mapping))
    if not isinstance(answer, str | None):
        raise BadRow(f"an answer should be text or chat messages, but is {describe(answer)}")
    opening = THINK if starts_in_reasoning else ""
    return tuple(code_in_answer(opening + (answer or ""), may_close_fence=True))


def read_attempts(source: Any, options: TheoremRowOptions, report: Report) -> tuple[list[Problem], list[Attempt]]:
    """The different theorems, and every answer in its order. A row may hold a list of answers."""
    named = [role for role in parse_columns(options.columns) if role in _ANSWER_ROLES]
    problems: dict[Theorem, Problem] = {}
    answers: list[Answer] = []
    for name, place, read in RowReader(
        open_source(source, options.split), options.split, options.columns, report, ROLES
    ):
        try:
            if isinstance(read, BadRow):
                raise read
            role = _answer_role(read[0], named)
            problem = _problem_in(read[0], role, options.header, report)
            problem = for_todays_mathlib(problem, report.source, name, keep_header=options.header is not None)
            theorem = cast(Statement, problems.setdefault(problem.theorem, problem).theorem)
            given, reasons = _as_list(read[0].value(role)), _as_list(read[0].value("finish_reason"))
            for one, reason in zip(given, chain(reasons, repeat(None)), strict=False):
                code = answer_code(one, opens_reasoning(read[0].value("prompt")))
                answers.append(Answer(theorem, _rewritten(code, problem), reason == CUT_REASON))
        except BadRow as fault:
            raise HierPeftError(f"{name}, {place}: {fault}.") from None
    if not answers:
        raise HierPeftError(
            f"{report.source} holds no answers" + (f" of the split {options.split!r}." if options.split else ".")
        )
    distinct = named_apart(list(problems.values()), report)
    for text in rewrite_notes(distinct):
        report.note(text)
    names, counts = {problem.theorem: problem.name for problem in distinct}, Counter[Statement]()
    attempts = []
    for answer in answers:
        counts[answer.theorem] += 1
        attempts.append(Attempt(names[answer.theorem], counts[answer.theorem], answer))
    return distinct, attempts


def _answer_role(fields: Fields, named: list[str]) -> str:
    """A column such as `answer` or `proof` may well hold the known solution, so no guess is made among several."""
    if named:
        return named[0]
    roles = [role for role in _ANSWER_ROLES if role in fields.column_of]
    if not roles:
        perhaps = suggested_columns(fields, [("answer",)])
        raise BadRow(f"no answer in the columns {list(fields.row)!r:.200}; name yours, perhaps as in {perhaps}")
    known = {fold(name) for role in roles for name in ROLES[role]}
    if len(columns := [column for column in fields.row if fold(column) in known]) > 1:
        raise BadRow(f"the columns {columns} could each be the answer; name one with --columns answer=COLUMN")
    return roles[0]


def _problem_in(fields: Fields, answer_role: str, header: str | None, report: Report) -> Problem:
    """Its statement comes from any column but the answer's, unless the user has named that one for it."""
    column = fields.column_of[answer_role]
    others = {role: name for role, name in fields.column_of.items() if name != column or role == "statement"}
    try:
        return problem_in(Fields(fields.row, others), header, report)
    except BadRow as fault:
        if answer_role != "full_proof" or "statement" in others:
            raise
        raise BadRow(
            f"{fault}. To hold each proof against the statement that it has itself, whatever that is, pass "
            f"--columns statement={column},answer={column}"
        ) from None


def _rewritten(code: tuple[str, ...], problem: Problem) -> tuple[str, ...]:
    """An answer that repeats its row's statement gets it as that was rewritten for today's Mathlib."""
    if not problem.rewritten or not isinstance(problem.theorem, Statement) or problem.row is None:
        return code
    old, new = (open_statement(one.statement).rpartition(":=")[0].strip() for one in (problem.row, problem.theorem))
    return tuple(piece.replace(old, new) for piece in code)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str) and value.startswith(('["', '[{"', "[[{")):
        with suppress(ValueError, RecursionError):  # A table's cell holds a list as JSON.
            value = json.loads(value)
    is_several = isinstance(value, list) and value and not isinstance(value[0], Mapping)
    return value if is_several else [value]
