"""From rows of statements and answers to what the judge takes."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple, cast

from hier_peft.checking.judge import Answer
from hier_peft.data.layouts import Fields, describe, parse_columns
from hier_peft.data.rows import RowReader
from hier_peft.data.suggesting import suggested_columns
from hier_peft.errors import HierPeftError
from hier_peft.extraction.settings import TheoremRowOptions
from hier_peft.lean.theorems import Statement, Theorem
from hier_peft.prompts.answers import code_in_answer
from hier_peft.proving.problems import ROLES, Problem, named_apart, problem_in
from hier_peft.sources.opening import open_source
from hier_peft.sources.report import BadRow, Report

_ANSWER_ROLES = ("answer", "completion", "full_proof", "proof")


class Attempt(NamedTuple):
    """`number` counts the answers to one theorem, from 1."""

    name: str
    number: int
    answer: Answer
    is_cut: bool = False


def answer_code(answer: Any, opening: str = "") -> tuple[str, ...]:
    """Of text, or of the assistant's last turn among chat messages. `opening` is what the prompt has begun for it."""
    if isinstance(answer, list | Mapping):
        messages = answer if isinstance(answer, list) else [answer]
        if not all(isinstance(message, Mapping) for message in messages):
            raise BadRow(f"an answer should be text or chat messages, but is {describe(answer)}")
        said = [message for message in messages if message.get("role", "assistant") == "assistant"]
        answer = said[-1].get("content") if said else ""
        if isinstance(answer, list):
            answer = "".join(part.get("text") or "" for part in answer if isinstance(part, Mapping))
    if not isinstance(answer, str | None):
        raise BadRow(f"an answer should be text or chat messages, but is {describe(answer)}")
    return tuple(code_in_answer(opening + (answer or ""), may_close_fence=True))


def read_attempts(source: Any, options: TheoremRowOptions, report: Report) -> tuple[list[Problem], list[Attempt]]:
    """The different theorems, and every answer in its order. A row may hold a list of answers."""
    named = [role for role in parse_columns(options.columns) if role in _ANSWER_ROLES]
    problems: dict[Theorem, Problem] = {}
    answers: list[tuple[Answer, bool]] = []
    for name, place, read in RowReader(
        open_source(source, options.split), options.split, options.columns, report, ROLES
    ):
        try:
            if isinstance(read, BadRow):
                raise read
            problem = problem_in(read[0], options.header, report)
            theorem = cast(Statement, problems.setdefault(problem.theorem, problem).theorem)
            given, reasons = _answers_in(read[0], named, report), _as_list(read[0].value("finish_reason"))
            for one, reason in zip(given, chain(reasons, repeat(None)), strict=False):
                answers.append((Answer(theorem, answer_code(one)), reason == "length"))
        except BadRow as fault:
            raise HierPeftError(f"{name}, {place}: {fault}.") from None
    if not answers:
        raise HierPeftError(
            f"{report.source} holds no answers" + (f" of the split {options.split!r}." if options.split else ".")
        )
    distinct = named_apart(list(problems.values()), report)
    names, counts = {problem.theorem: problem.name for problem in distinct}, Counter[Statement]()
    attempts = []
    for answer, is_cut in answers:
        counts[answer.theorem] += 1
        attempts.append(Attempt(names[answer.theorem], counts[answer.theorem], answer, is_cut))
    return distinct, attempts


def _answers_in(fields: Fields, named: list[str], report: Report) -> list[Any]:
    role = next((role for role in (*named, *_ANSWER_ROLES) if role in fields.column_of), None)
    if role is None:
        perhaps = suggested_columns(fields, [("answer",)])
        raise BadRow(f"no answer in the columns {list(fields.row)!r:.200}; name yours, perhaps as in {perhaps}")
    if role != "answer" or not fields.column_of.keys().isdisjoint(_ANSWER_ROLES[1:]):
        report.note(f"the answers are those of {fields.column_of[role]!r}; --columns answer=COLUMN takes another")
    if not fields.value("statement") and fields.value("full_proof"):
        report.note("rows with no statement of their own are checked against the one that their proof has")
    return _as_list(fields.value(role))


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str) and value.startswith(('["', '[{"', "[[{")):
        with suppress(ValueError, RecursionError):  # A table's cell holds a list as JSON.
            value = json.loads(value)
    is_several = isinstance(value, list) and value and not isinstance(value[0], Mapping)
    return value if is_several else [value]
