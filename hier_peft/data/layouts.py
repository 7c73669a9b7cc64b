"""Which columns a row has, and the examples that they make."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hier_peft.errors import HierPeftError
from hier_peft.lean_text.assembling import assemble
from hier_peft.lean_text.statements import (
    before_last_theorem,
    is_statement,
    join_at_proof,
    open_statement,
    split_declaration,
)
from hier_peft.prompts.context import context_from_text
from hier_peft.prompts.examples import REASONING_KEYS, Example, ProofContext
from hier_peft.sources.report import BadRow

# For each role, the columns that play it, the likeliest first.
COLUMNS_BY_ROLE = {
    "steps": ("traced_tactics",),
    "state": ("state_before", "state", "tactic_state", "proof_state", "goal", "goals"),
    "tactic": ("tactic", "next_tactic", "step", "proof_step"),
    "theorem": ("full_name", "theorem_name", "theorem", "decl_id", "decl", "name", "problem_id", "id", "theory"),
    "statement": ("formal_statement", "statement", "theorem_statement"),
    "proof": ("formal_proof", "proof", "proof_metadata"),
    "full_proof": ("full_proof",),
    "header": ("header", "src_context"),
    "declaration": ("declaration",),
    "proof_so_far": ("proof_so_far", "proof_before"),
    "informal_prefix": ("informal_prefix",),
    "prompt": ("prompt", "input"),
    "completion": ("completion", "output", "response"),
    "instruction": ("instruction",),
    "system": ("system", "system_prompt"),
    "history": ("history",),
    "messages": ("messages", "conversations"),
    "text": ("text",),
    "split": ("split",),
    "held_out": ("held_out",),
    "file": ("file_path", "file"),
}
Columns = Mapping[str, str] | Iterable[str] | str | None
"""The user's own columns: `{"state": "before"}`, `["state=before"]` or `"state=before,tactic=next"`."""

_ROLE_ALIASES = {"human": "user", "gpt": "assistant"}
_PREMISE_MARK = re.compile(r"<a>([^<>\s]++)</a>")
_END_TOKEN = "<|endoftext|>"


def parse_columns(columns: Columns) -> dict[str, str]:
    if not isinstance(columns, Mapping):
        pairs = ",".join([columns] if isinstance(columns, str) else columns or ()).split(",")
        named: dict[str, str] = {}
        for role, _, name in (map(str.strip, pair.partition("=")) for pair in pairs if pair):
            if named.setdefault(role, name) != name:
                raise HierPeftError(f"The role {role} has two columns, {named[role]!r} and {name!r}. Name one.")
        columns = named
    for role, name in columns.items():
        if role not in COLUMNS_BY_ROLE or not name:
            raise HierPeftError(
                f"Name a column as ROLE=COLUMN, not {role!r}={name!r}. The roles are {', '.join(COLUMNS_BY_ROLE)}."
            )
    return dict(columns)


def fold(column: object) -> str:
    """`nextTactic`, `next_tactic` and `Next Tactic` are one name."""
    return re.sub(r"[\s_\-\ufeff]", "", str(column)).casefold()


class Fields:
    """A row, looked up by role."""

    def __init__(self, row: Mapping[str, Any], column_of: Mapping[str, str]) -> None:
        self.row, self.column_of = row, column_of

    def value(self, role: str) -> Any:
        value = self.row[self.column_of[role]] if role in self.column_of else None
        return None if value != value else value  # pandas writes NaN for what is missing.

    def text(self, role: str) -> str:
        return _as_text(self.value(role), repr(self.column_of[role]))

    def optional_text(self, role: str) -> str:
        return "" if self.value(role) is None else self.text(role)

    def target(self, role: str) -> str:
        if not (text := self.text(role)).strip():
            raise BadRow(f"{self.column_of[role]!r} is empty")
        return text

    def items(self, role: str) -> list[Any]:
        value = self.value(role)
        if isinstance(value, str):  # a CSV cell holds a list as JSON
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise BadRow(f"{self.column_of[role]!r} should be a list, but is text") from None
        if not isinstance(value, list):
            raise BadRow(f"{self.column_of[role]!r} should be a list, but is {_describe(value)}")
        return value

    @property
    def theorem(self) -> str:
        name = self.value("theorem")
        return "" if name is None else str(name).strip().encode(errors="replace").decode()


def _describe(value: Any) -> str:
    return "missing or null" if value is None else f"the {type(value).__name__} {value!r:.40}"


def _as_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise BadRow(f"{what} should be text, but is {_describe(value)}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise BadRow(f"{what} is not valid UTF-8; save the file as UTF-8") from None
    return value.replace("\r\n", "\n").replace("\r", "\n") if "\r" in value else value


def _step(fields: Fields) -> Iterator[Example]:
    goals = fields.value("state")  # REPLs give a state as a list of goals
    state = "\n\n".join(_as_text(goal, "a goal") for goal in goals) if isinstance(goals, list) else fields.text("state")
    yield Example("step", state.strip(), fields.target("tactic").strip(), fields.theorem, context=_own_context(fields))


def _own_context(fields: Fields) -> ProofContext | None:
    """What a step's own columns say. They are optional, so a value of another kind only counts as missing."""
    header, declaration, statement, so_far = (
        fields.text(role) if isinstance(fields.value(role), str) else None
        for role in ("header", "declaration", "statement", "proof_so_far")
    )
    if not (declaration or statement) and so_far is None:
        return None
    return context_from_text(fields.theorem or None, header or "", declaration or statement, so_far)


def _traced_steps(fields: Fields) -> Iterator[Example | BadRow]:
    theorem = fields.theorem
    for number, step in enumerate(fields.items("steps"), 1):
        try:
            if not isinstance(step, Mapping):
                raise BadRow(f"it should be an object, but is {_describe(step)}")
            if "state_before" not in step or "tactic" not in step:
                step = {"state_before": None, "tactic": None} | {_STEP_KEYS.get(fold(k), k): step[k] for k in step}
            traced = Fields(step, {"state": "state_before", "tactic": "tactic"})
            # Early LeanDojo releases mark the premises inside the tactic.
            tactic = _PREMISE_MARK.sub(r"\1", traced.target("tactic").strip())
            yield Example("step", traced.text("state").strip(), tactic, theorem)
        except BadRow as fault:
            yield BadRow(f"step {number}: {fault}")


_STEP_KEYS = {"statebefore": "state_before", "tactic": "tactic"}


def _theorem(fields: Fields) -> Iterator[Example]:
    statement = fields.target("statement")
    header, comment = fields.optional_text("header"), fields.optional_text("informal_prefix")
    for proof in _proofs_of(fields):
        helpers = ""
        if is_statement(proof) and (declaration := split_declaration(proof)):  # the column repeats the statement
            helpers, proof = before_last_theorem(declaration[0]), ":=" + declaration[1]
        top, text = assemble(header, comment, statement, helpers)
        if not is_statement(statement):  # another prover's, or commented out: Lean's `:= by` has no place in it
            yield Example("proof", top + text.strip(), proof.strip() or None, fields.theorem)
        elif proof.strip():
            text, proof = join_at_proof(text, proof)
            yield Example("proof", top + text, proof, fields.theorem, context=ProofContext(header=top))
        else:
            goal = fields.value("state")
            first_goal = fields.text("state").strip() if isinstance(goal, str) else ""
            yield Example("proof", top + open_statement(text), None, fields.theorem, first_goal=first_goal)


def _proofs_of(fields: Fields) -> list[str]:
    """One that is empty stands for none."""
    value = fields.value("proof")
    if isinstance(value, list) or (isinstance(value, str) and value.startswith(('["', "[]"))):
        return [_as_text(proof, "a proof") for proof in fields.items("proof")] or [""]
    if not isinstance(value, Mapping) or "proof" not in value:
        return [fields.optional_text("proof")]
    # miniCTX keeps it in a record, as it stands in the file, with or without the `:=`.
    proof = _as_text(value["proof"] or "", "the proof")
    return [proof if not proof.strip() or proof.lstrip().startswith((":=", "where", "|")) else f":= {proof}"]


def _full_proof(fields: Fields) -> Iterator[Example]:
    declaration = split_declaration(fields.target("full_proof"))
    if declaration is None:
        raise BadRow(f"{fields.column_of['full_proof']!r} holds no Lean theorem with a `:=`")
    top, text = assemble(fields.optional_text("header"), fields.optional_text("informal_prefix"), declaration[0])
    statement, proof = join_at_proof(text, declaration[1])
    yield Example("proof", top + statement, proof or None, fields.theorem, context=ProofContext(header=top))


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


def _earlier_turns(fields: Fields) -> list[Any]:
    """Alpaca and ShareGPT keep the system prompt in a column, and Alpaca the pairs of question and answer so far."""
    system = fields.optional_text("system")
    turns = [{"role": "system", "content": system}] if system.strip() else []
    for pair in fields.items("history") if fields.value("history") else ():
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
            raise BadRow(f"message {number} should have a role and content, but is {_describe(message)}")
        message = {fold(key): value for key, value in message.items()}
        if message.get("toolcalls"):
            raise BadRow(f"message {number} calls a tool, which cannot be trained on here")
        role = _as_text(message.get("role", message.get("from")), f"the role of message {number}").lower()
        content = _as_text(message.get("content", message.get("value")), f"the content of message {number}")
        if turns != [(role, content)] or role != "system":  # A row may have it both in a column and as a turn.
            turns.append((_ROLE_ALIASES.get(role, role), content))
            reasoning = next(filter(None, (message.get(fold(key)) for key in REASONING_KEYS)), "")
            reasonings.append(_as_text(reasoning, f"the reasoning of message {number}"))
    if len(turns) < 2 or turns[-1][0] != "assistant" or not turns[-1][1].strip():
        raise BadRow("a conversation needs a question, and the assistant's answer as its last message")
    reasoning = tuple(reasonings) if any(reasonings) else ()
    return Example("chat", "", turns[-1][1], theorem, messages=tuple(turns[:-1]), reasoning=reasoning)


_Reader = Callable[[Fields], Iterator[Example | BadRow]]
# The first layout whose roles are all there wins: Lean-Workbook's steps, say, also carry their statement.
_LAYOUTS: tuple[tuple[str, tuple[str, ...], _Reader], ...] = (
    ("LeanDojo theorems", ("steps",), _traced_steps),
    ("steps", ("state", "tactic"), _step),
    ("chat", ("messages",), _chat),
    ("prompts", ("prompt", "completion"), _completion),
    ("prompts", ("instruction", "completion"), _completion),
    ("whole proofs", ("full_proof",), _full_proof),
    ("whole proofs", ("statement", "proof"), _theorem),
    ("statements", ("statement",), _theorem),
    ("LLMSTEP text", ("text",), _text),
)
_OPTIONAL_ROLES: dict[_Reader, tuple[str, ...]] = {
    _step: ("header", "declaration", "statement", "proof_so_far"),
    _chat: ("system", "history"),
    _completion: ("instruction", "system", "history"),
    _full_proof: ("header", "informal_prefix"),
    _theorem: ("header", "informal_prefix"),
}
# In steps from `hier-peft extract`, these give each step its place in the proof.
_OUR_OWN_COLUMNS = {"format_version", "file", "line", "block", "position", "proof", "rows"}


@dataclass(frozen=True)
class Layout:
    description: str
    column_of: dict[str, str]
    read: _Reader
    unused: tuple[str, ...] = ()


def recognise(
    columns: Iterable[str], named: Mapping[str, str], roles: Mapping[str, tuple[str, ...]] = COLUMNS_BY_ROLE
) -> Layout:
    """The layout of a row with these columns, of which the user has `named` some by role."""
    columns = list(columns)
    by_folded: dict[str, list[str]] = {}
    for column in columns:
        by_folded.setdefault(fold(column), []).append(column)
    column_of = {}
    for role, known in roles.items():
        wanted = [named[role]] if role in named else [name for name in known if name not in named.values()]
        matches = next((by_folded[fold(name)] for name in wanted if fold(name) in by_folded), [])
        if named.get(role) in matches:
            matches = [named[role]]
        if len(matches) > 1:
            raise BadRow(f"the columns {matches} could each be the {role}; name one with --columns {role}=COLUMN")
        if matches:
            column_of[role] = matches[0]
        elif role in named:
            raise BadRow(f"it has no column {named[role]!r}, only {columns!r:.300}")
    fitting = [layout for layout in _LAYOUTS if column_of.keys() >= set(layout[1])]
    if not fitting:
        fault = (
            f"its columns {columns!r:.300} fit no known layout. It needs a state and a tactic, a statement and a "
            "proof, a prompt and a completion, or messages; name yours as in --columns state=COLUMN,tactic=COLUMN"
        )
        return Layout("", column_of, lambda _: iter([BadRow(fault)]))
    name, needed, read = max(fitting, key=lambda layout: len(named.keys() & set(layout[1])))
    shown = [column_of[role] for role in (*needed, "theorem") if role in column_of]
    used = {column_of.get(role) for role in (*needed, *_OPTIONAL_ROLES.get(read, ()), "theorem", "split", "held_out")}
    used |= _OUR_OWN_COLUMNS if {"format_version", "block"} <= set(columns) else set()
    used |= {column_of.get("state")} if name == "statements" else set()
    unused = tuple(str(column) for column in columns if column not in used)
    return Layout(f"{name} ({', '.join(map(str, shown))})", column_of, read, unused)
