"""The examples that a row makes, in each layout."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hier_peft.common.lean_text.assembling import assemble
from hier_peft.common.lean_text.statements import (
    before_last_theorem,
    is_statement,
    join_at_proof,
    open_statement,
    split_declaration,
)
from hier_peft.common.user_files.report import BadRow
from hier_peft.data.column_advice import suggested_columns
from hier_peft.data.layouts import Fields, Layout, as_text, describe, fold
from hier_peft.data.pisa import extracted_steps, steps_by_problem
from hier_peft.data.prompts.answers import code_in_answer, statement_in_prompt
from hier_peft.data.prompts.background import as_entry
from hier_peft.data.prompts.context import context_from_text
from hier_peft.data.prompts.examples import REASONING_KEYS, Example, ProofContext
from hier_peft.data.proof_trees import steps_in_trees

_ROLE_ALIASES = {"human": "user", "gpt": "assistant"}
_PREMISE_MARK = re.compile(r"<a>([^<>\s]++)</a>")
_END_TOKEN = "<|endoftext|>"
_PRINTED_GOAL_KEYS = ("pp", "ppgoal", "goalstate", "pretty")
_SUGGESTED = (("state", "tactic"), ("statement",), ("statement", "proof"), ("prompt", "completion"))
_STEP_KEYS = {"statebefore": "state_before", "tactic": "tactic"}


def examples_of(fields: Fields, layout: Layout) -> Iterator[Example | BadRow]:
    """Raises `BadRow` for a fault of the whole row, and yields one for a fault of one step in it."""
    if layout.main_role is None:
        raise BadRow(
            f"its columns {list(fields.row)!r:.300} fit no known layout. It needs a state and a tactic, a statement "
            "and a proof, a prompt and a completion, or messages; name yours, perhaps as in "
            + suggested_columns(fields, _SUGGESTED)
        )
    return _BY_MAIN_ROLE[layout.main_role](fields)


def _step(fields: Fields) -> Iterator[Example]:
    state, tactic = _state(fields).strip(), fields.target("tactic").strip()
    yield Example("step", state, tactic, fields.theorem, context=_own_context(fields))


def _state(fields: Fields) -> str:
    """REPLs give a state as a list of goals, and some tracers each goal as a record."""
    goals = fields.value("state")
    if isinstance(goals, str) and goals.startswith(('["', "[]", "[{")):
        with suppress(BadRow):
            goals = fields.items("state")
    if not isinstance(goals, list | Mapping):
        return fields.text("state")
    return "\n\n".join(map(_goal, goals if isinstance(goals, list) else [goals]))


def _goal(goal: Any) -> str:
    if not isinstance(goal, Mapping):
        return as_text(goal, "a goal")
    printed = [value for key, value in goal.items() if fold(key) in _PRINTED_GOAL_KEYS and isinstance(value, str)]
    if not printed:
        raise BadRow(f"a goal has the keys {list(goal)!r:.200}, but no text under `pp`, as Lean prints it")
    return as_text(printed[0], "a goal")


def _own_context(fields: Fields) -> ProofContext | None:
    """What a step's own columns say. They are optional, so a value of another kind only counts as missing."""
    header, declaration, statement, so_far = (
        fields.text(role) if isinstance(fields.value(role), str) else None
        for role in ("header", "declaration", "statement", "proof_so_far")
    )
    background = _background(fields)
    if not (declaration or statement) and so_far is None and background is None:
        return None
    return context_from_text(fields.theorem or None, header or "", declaration or statement, so_far, background)


def _background(fields: Fields) -> str | None:
    """Text, or a list of premises. A table leaves an empty one out, so only a row with no such column has none."""
    value = fields.value("context")
    if isinstance(value, str) and value.startswith(('["', "[]", "[{")):
        with suppress(BadRow):
            value = fields.items("context")
    if isinstance(value, list):
        # LeanDojo's corpus keeps a premise as a record.
        premises = [one.get("code") or one.get("full_name") if isinstance(one, Mapping) else one for one in value]
        texts = [as_entry(as_text(premise, "a premise")) for premise in premises if isinstance(premise, str)]
        return "\n".join(texts) if len(texts) == len(premises) else None
    is_text = "context" in fields.column_of and isinstance(value, str | None)
    return fields.optional_text("context") if is_text else None


def _traced_steps(fields: Fields) -> Iterator[Example | BadRow]:
    theorem = fields.theorem
    for number, step in enumerate(fields.items("steps"), 1):
        try:
            if not isinstance(step, Mapping):
                raise BadRow(f"it should be an object, but is {describe(step)}")
            if "state_before" not in step or "tactic" not in step:
                step = {"state_before": None, "tactic": None} | {_STEP_KEYS.get(fold(k), k): step[k] for k in step}
            traced = Fields(step, {"state": "state_before", "tactic": "tactic"})
            # Early LeanDojo releases mark the premises inside the tactic.
            tactic = _PREMISE_MARK.sub(r"\1", traced.target("tactic").strip())
            yield Example("step", _state(traced).strip(), tactic, theorem)
        except BadRow as fault:
            yield BadRow(f"step {number}: {fault}")


def _theorem(fields: Fields) -> Iterator[Example]:
    statement = fields.target("statement")
    header, comment = fields.optional_text("header"), fields.optional_text("informal_prefix")
    posed = (header, statement)
    for proof in _proofs_of(fields):
        helpers = ""
        if is_statement(proof) and (declaration := split_declaration(proof)):  # the column repeats the statement
            helpers, proof = before_last_theorem(declaration[0]), ":=" + declaration[1]
        top, text = assemble(header, comment, statement, helpers)
        if not is_statement(statement):  # another prover's, or commented out: Lean's `:= by` has no place in it
            yield Example("proof", top + text.strip(), proof.strip() or None, fields.theorem)
        elif proof.strip():
            text, proof = join_at_proof(text, proof)
            yield Example("proof", top + text, proof, fields.theorem, context=ProofContext(header=top), posed=posed)
        else:
            goal = fields.value("state")
            first_goal = fields.text("state").strip() if isinstance(goal, str) else ""
            yield Example(
                "proof",
                top + open_statement(text),
                None,
                fields.theorem,
                first_goal=first_goal,
                context=ProofContext(header=top),
            )


def _proofs_of(fields: Fields) -> list[str]:
    """One that is empty stands for none."""
    value = fields.value("proof")
    if isinstance(value, list) or (isinstance(value, str) and value.startswith(('["', "[]"))):
        return [as_text(proof, "a proof") for proof in fields.items("proof")] or [""]
    if not isinstance(value, Mapping) or "proof" not in value:
        return [fields.optional_text("proof")]
    # miniCTX keeps it in a record, as it stands in the file, with or without the `:=`.
    proof = as_text(value["proof"] or "", "the proof")
    return [proof if not proof.strip() or proof.lstrip().startswith((":=", "where", "|")) else f":= {proof}"]


def statement_asked(fields: Fields) -> str:
    """The one in the row's prompt, or in the user's last turn. It is empty if there is none."""
    turns = fields.value("prompt") or fields.value("messages")
    turns = turns if isinstance(turns, list) else [{"content": turns}]
    questions = [turn.get("content") for turn in turns if isinstance(turn, dict) and turn.get("role", "user") == "user"]
    asked = questions and isinstance(questions[-1], str) and statement_in_prompt(as_text(questions[-1], "the prompt"))
    return asked[0] if asked else ""


def _full_proof(fields: Fields) -> Iterator[Example]:
    declaration = split_declaration(fields.target("full_proof"))
    if declaration is None:
        raise BadRow(f"{fields.column_of['full_proof']!r} holds no Lean theorem with a `:=`")
    header, own = fields.optional_text("header"), fields.value("statement")
    top, text = assemble(header, fields.optional_text("informal_prefix"), declaration[0])
    statement, proof = join_at_proof(text, declaration[1])
    asked = fields.text("statement") if isinstance(own, str) and is_statement(own) else statement_asked(fields)
    posed = (header, asked) if asked else None
    yield Example(
        "proof", top + statement, proof or None, fields.theorem, context=ProofContext(header=top), posed=posed
    )


def _completion(fields: Fields) -> Iterator[Example]:
    if isinstance(fields.value("prompt"), list):
        answer = fields.value("completion")
        turns = [{"role": "assistant", "content": answer}] if isinstance(answer, str) else fields.items("completion")
        yield _conversation(_earlier_turns(fields) + fields.items("prompt") + turns, fields.theorem)
        return
    prompt = "\n\n".join(filter(None, map(fields.optional_text, ("instruction", "prompt"))))
    completion = fields.target("completion").removesuffix(_END_TOKEN)
    if not prompt.strip() or not completion.strip():
        roles = ("completion",) if prompt.strip() else ("instruction", "prompt")
        empty = [repr(fields.column_of[role]) for role in roles if role in fields.column_of]
        raise BadRow(f"{' and '.join(empty)} {'are' if empty[1:] else 'is'} empty")
    if earlier := _earlier_turns(fields):
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
        yield _conversation(earlier + turns, fields.theorem)
        return
    step = _llmstep(prompt + completion, fields.theorem) if prompt.rstrip().endswith("[PROOFSTEP]") else None
    yield step or Example("prompt", prompt, completion, fields.theorem)


def as_whole_proof(example: Example) -> Example | None:
    """A prompt or a chat with a statement in a fence, as that statement and the answer's proof."""
    if example.kind not in ("prompt", "chat") or not (asked := statement_in_prompt(example.question)):
        return None
    statement, is_fence_open = asked
    code = code_in_answer(example.target or "", may_close_fence=is_fence_open)[-1]
    row = {"statement": statement, "proof": code, "theorem": example.theorem}
    return replace(next(_theorem(Fields(row, {role: role for role in row}))), is_held_out=example.is_held_out)


def _pair(fields: Fields) -> Iterator[Example]:
    def side(role: str) -> Example:
        holds_question = isinstance(fields.value(role), list) and not isinstance(fields.value("prompt"), list)
        if holds_question or "prompt" not in fields.column_of:
            return _conversation(_earlier_turns(fields) + fields.items(role), fields.theorem)
        return next(_completion(Fields(fields.row, {**fields.column_of, "completion": fields.column_of[role]})))

    chosen, rejected = side("chosen"), side("rejected")
    if chosen.messages != rejected.messages:
        raise BadRow("the chosen and the rejected answer have different questions")
    # An answer that holds LLMSTEP's own words keeps its prompt from being taken apart.
    yield replace(chosen, rejected=replace(chosen, target=rejected.target, reasoning=rejected.reasoning))


def _earlier_turns(fields: Fields) -> list[Any]:
    """Alpaca and ShareGPT keep the system prompt in a column, and Alpaca the pairs of question and answer so far."""
    system = fields.optional_text("system")
    turns = [{"role": "system", "content": system}] if system.strip() else []
    if not fields.value("history"):
        return turns
    for pair in fields.items("history"):
        if not isinstance(pair, list) or len(pair) != 2:
            raise BadRow(f"{fields.column_of['history']!r} should hold pairs of question and answer: {pair!r:.60}")
        turns += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    return turns


def _llmstep(text: str, theorem: str) -> Example | None:
    """LLMSTEP's text is taken apart again, so that it fits any prompt format and any tokenizer's end token."""
    prompt, _, tactic = text.strip().removesuffix(_END_TOKEN).partition("[PROOFSTEP]")
    if not prompt.startswith("[GOAL]") or not tactic.strip() or "[PROOFSTEP]" in tactic:
        return None
    return Example("step", prompt.removeprefix("[GOAL]").strip(), tactic.strip(), theorem)


def _text(fields: Fields) -> Iterator[Example]:
    step = _llmstep(fields.text("text"), fields.theorem)
    if step is None:
        raise BadRow("the text is not `[GOAL]…[PROOFSTEP]…`, so its target is unknown; give prompt and completion")
    yield step


def _chat(fields: Fields) -> Iterator[Example]:
    yield _conversation(_earlier_turns(fields) + fields.items("messages"), fields.theorem)


def _conversation(messages: list[Any], theorem: str) -> Example:
    turns: list[tuple[str, str]] = []
    reasonings = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping):
            raise BadRow(f"message {number} should have a role and content, but is {describe(message)}")
        message = {fold(key): value for key, value in message.items()}
        if message.get("toolcalls"):
            raise BadRow(f"message {number} calls a tool, which cannot be trained on here")
        role = as_text(message.get("role", message.get("from")), f"the role of message {number}").lower()
        content = as_text(message.get("content", message.get("value")), f"the content of message {number}")
        if turns != [(role, content)] or role != "system":  # A row may have it both in a column and as a turn.
            turns.append((_ROLE_ALIASES.get(role, role), content))
            reasoning = next(filter(None, (message.get(fold(key)) for key in REASONING_KEYS)), "")
            reasonings.append(as_text(reasoning, f"the reasoning of message {number}"))
    if len(turns) < 2 or turns[-1][0] != "assistant" or not turns[-1][1].strip():
        raise BadRow("a conversation needs a question, and the assistant's answer as its last message")
    reasoning = tuple(reasonings) if any(reasonings) else ()
    return Example("chat", "", turns[-1][1], theorem, messages=tuple(turns[:-1]), reasoning=reasoning)


_BY_MAIN_ROLE: dict[str, Callable[[Fields], Iterator[Example | BadRow]]] = {
    "steps": _traced_steps,
    "transitions": extracted_steps,
    "problems": steps_by_problem,
    "proof_trees": steps_in_trees,
    "state": _step,
    "messages": _chat,
    "prompt": _completion,
    "instruction": _completion,
    "chosen": _pair,
    "full_proof": _full_proof,
    "statement": _theorem,
    "text": _text,
}
