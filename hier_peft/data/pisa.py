"""Isabelle steps from the files of PISA, each of which holds all commands of one theory."""

from collections.abc import Iterator, Mapping
from typing import Any

from hier_peft.common.user_files.report import BadRow
from hier_peft.data.layouts import Fields, as_text, describe
from hier_peft.data.prompts.examples import Example

_REMARKS = ("(*", "text ", "txt ", "text\\<", "txt\\<", "\\<comment>")


def extracted_steps(fields: Fields) -> Iterator[Example | BadRow]:
    return _steps(fields.items("transitions"), is_held_out=False)


def steps_by_problem(fields: Fields) -> Iterator[Example | BadRow]:
    """In its processed files, each lemma has its own commands and its split."""
    for problem in fields.items("problems"):
        if not isinstance(problem, Mapping) or not isinstance(problem.get("transitions"), list):
            raise BadRow(f"a problem should be an object with `transitions`, but is {describe(problem)}")
        yield from _steps(problem["transitions"], is_held_out=problem.get("split", "train") != "train")


def _steps(transitions: list[Any], is_held_out: bool) -> Iterator[Example | BadRow]:
    """A transition starts with the state before a command, and the command. A lemma's text names its steps."""
    statement = ""
    for number, transition in enumerate(transitions, 1):
        try:
            if not isinstance(transition, list) or len(transition) < 2:
                raise BadRow(f"it should be a list of a state and a command, but is {describe(transition)}")
            state, command = as_text(transition[0], "its state").strip(), as_text(transition[1], "its command").strip()
        except BadRow as fault:
            yield BadRow(f"transition {number}: {fault}")
            continue
        if not command or command.startswith(_REMARKS):
            continue
        if state.startswith("proof"):
            yield Example("step", state, command, statement, is_held_out=is_held_out)
        else:
            statement = " ".join(command.split())
