"""miniF2F and ProofNet, which were written for a Mathlib of 2024, as a Mathlib for Lean 4.22 to 4.33 reads them.

Each rewrite was established from Mathlib's source at both ends of that range, not by running it.
"""

import re
from collections.abc import Iterable, Iterator

from hier_peft.common.lean_text.brackets import BRACKETS, CLOSING, OPENING
from hier_peft.common.lean_text.syntax import COMMENT, mask

MINIF2F_HEADER = "import Mathlib\n\nopen BigOperators Real Nat Topology\n"
PROOFNET_HEADER = "import Mathlib\n\nopen Complex Filter Function Metric Finset\nopen scoped BigOperators Topology\n"
BENCHMARKS = {
    "minif2f": ("cat-searcher/minif2f-lean4", MINIF2F_HEADER),
    "proofnet": ("UDACA/proofnet-lean4", PROOFNET_HEADER),
}

_Edit = tuple[int, int, str]
"""The start and end of a span, and what takes its place."""

# The ascription keeps the coercion of an argument to ℂ, which `‖x‖` would lose.
_COMPLEX_NORM = "(Norm.norm : ℂ → ℝ)"
_RENAMED = {"Complex.abs": _COMPLEX_NORM, "QuotientMap": "Topology.IsQuotientMap"}
# What these bare names meant depends on types and open namespaces, so the ProofNet theorems are listed.
_RENAMED_IN = {
    "abs": (_COMPLEX_NORM, {f"exercise_1_{n}" for n in ("11a", "12", "13", "13c", "14", "19a", "19b", "19c")}),
    "sqrt": ("Real.sqrt", {"exercise_3_2a", "exercise_3_7"}),
}

_NAME = re.compile(r"(?<![\w.'!?«])[^\W\d][\w.'!?]*+")
_THEOREM = re.compile(r"^theorem\s++([\w.']++)", re.MULTILINE)
_IMPORT = re.compile(r"^import[ \t]++Mathlib(\.[\w.]++)?(?![\w.])([ \t]*+\r?\n)?", re.MULTILINE)
_OPEN = re.compile(r"^open (?!scoped )(.*)", re.MULTILINE)
_INNER = re.compile(r"⟪[^⟪⟫,]++(, ?)[^⟪⟫,]++(⟫_([ℂℝ]))(?![\w.'])")

# No part of a binder can run past the next ∑ or ∏, which keeps the search linear.
_GAP = rf"[\s{COMMENT}]*+"
_IN = r"(?<![\w.'])in(?![\w.'])"
_PATTERN = r"(?:[^\W\d][\w']*+|[(⟨][\w'\s()⟨⟩]*+,(?:(?!\bin\b)[\w'\s,()⟨⟩])*(?<=[)⟩]))"
_TYPE = rf"(?:(?!{_IN}|\b(?:open|set_option)\b)[^∑∏∫⨍∮,{COMMENT}])++"
_UNTYPED = re.compile(rf"([∑∏]){_GAP}({_PATTERN}){_GAP}({_IN})")
_TYPED = re.compile(rf"([∑∏])\s*+(?:({_PATTERN})\s*+:({_TYPE})|\(\s*+({_PATTERN})\s*+:({_TYPE})){_IN}\s*+")
_NESTING = re.compile(rf"[{BRACKETS}⟪⟫⁅⁆,∑∏∀∃∫⨍∮⋃⋂⨆⨅⨁⨂]|(?<![\w.])[ΣΠ](?!\w)")


def current_header(header: str) -> str:
    """The header of a benchmark's row, with all of Mathlib in place of its modules, which move and disappear."""
    code = mask(header)
    edits: list[_Edit] = []
    imports = list(_IMPORT.finditer(code))
    if any(line[1] for line in imports):
        edits.append((*imports[0].span(), "import Mathlib" + (imports[0][2] or "")))
        edits += ((*line.span(), "") for line in imports[1:])
    # Mathlib has gained a `Complex.sqrt`, which makes the bare name ambiguous in ProofNet's definitions.
    opened = {name for line in _OPEN.findall(code) for name in line.split()}
    if {"Real", "Complex"} <= opened and not opened & {"Nat", "Int", "NNReal"}:
        edits += ((*name.span(), "Real.sqrt") for name in _NAME.finditer(code) if name[0] == "sqrt")
    return _edited(header, edits)


def without_heartbeat_limit(header: str) -> str:
    """As DeepSeek-Prover's miniF2F has it, with which later provers are measured. The time limits still hold."""
    return header if "maxHeartbeats" in mask(header) else f"{header.rstrip()}\n\nset_option maxHeartbeats 0\n"


def current_statement(statement: str) -> tuple[str, list[str]]:
    """A benchmark's statement with the same meaning in today's notation, and each kind of change that was made."""
    changes: dict[str, None] = {}
    for rewrite in (_big_operators, _inner_products, _names):
        found = list(rewrite(statement, mask(statement)))
        changes |= dict.fromkeys(change for change, _ in found)
        statement = _edited(statement, (edit for _, edits in found for edit in edits))
    return statement, list(changes)


def _big_operators(text: str, code: str) -> Iterator[tuple[str, list[_Edit]]]:
    for head in _UNTYPED.finditer(code):
        yield f"`{head[1]} x in s` to `{head[1]} x ∈ s`", [(*head.span(2), _binder(head[2])), (*head.span(3), "∈")]
    # A binder cannot have both a type and a `∈`. The type moves to the set, as it did in Mathlib's own macro:
    # without it, `Finset.Icc 1 12` would be a set of naturals.
    commas = _binder_commas(code)
    for head in _TYPED.finditer(code):
        operator, group = head[1], 2 if head[2] else 4
        kind = text[slice(*head.span(group + 1))].strip()
        if group == 4:
            kind = kind[:-1].rstrip() if kind.endswith(")") else ""
        comma = commas.get(head.start(), -1)
        if kind and comma > head.end():
            kind = kind if _NAME.fullmatch(kind) else f"({kind})"
            yield (
                f"`{operator} x : T in s` to `{operator} x ∈ (s : Finset T)`",
                [(*head.span(), f"{operator} {_binder(head[group])} ∈ ("), (comma, comma, f" : Finset {kind})")],
            )


def _binder(pattern: str) -> str:
    """After a big operator, `(` starts a list of binders, so a tuple takes angle brackets."""
    return f"⟨{pattern[1:-1]}⟩" if pattern.startswith("(") else pattern


def _binder_commas(code: str) -> dict[int, int]:
    """For the offset of each quantifier or big operator, that of the comma before its body."""
    commas: dict[int, int] = {}
    waiting: list[list[int]] = [[]]  # one list for each open bracket
    for token in _NESTING.finditer(code):
        if token[0] in OPENING + "⟪⁅":
            waiting.append([])
        elif token[0] in CLOSING + "⟫⁆":
            waiting.pop()
            waiting = waiting or [[]]
        elif token[0] != ",":
            waiting[-1].append(token.start())
        elif waiting[-1]:
            commas[waiting[-1].pop()] = token.start()
    return commas


def _inner_products(text: str, code: str) -> Iterator[tuple[str, list[_Edit]]]:
    """The notation is now scoped to a namespace that ProofNet's headers do not open."""
    for product in _INNER.finditer(code):
        start, field = product.start(), product[3]
        yield (
            f"`⟪x, y⟫_{field}` to `Inner.inner {field} x y`",
            [(start, start + 1, f"(Inner.inner {field} ("), (*product.span(1), ") ("), (*product.span(2), "))")],
        )


def _names(text: str, code: str) -> Iterator[tuple[str, list[_Edit]]]:
    theorems = set(_THEOREM.findall(code))
    renamed = _RENAMED | {old: new for old, (new, names) in _RENAMED_IN.items() if theorems & names}
    for name in _NAME.finditer(code):
        if new := renamed.get(name[0]):
            yield f"`{name[0]}` to `{new}`", [(*name.span(), new)]


def _edited(text: str, edits: Iterable[_Edit]) -> str:
    at = {start: (end, new) for start, end, new in edits}
    parts: list[str] = []
    position = 0
    for start, (end, new) in sorted(at.items()):
        if start >= position:
            parts += text[position:start], new
            position = end
    return "".join(parts) + text[position:]
