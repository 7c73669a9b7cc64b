"""Which proof assistant printed a text, and the default tagger, which goes by that."""

import re
from collections.abc import Collection, Mapping, Sequence

from hier_peft.common.levels import AUTO, PROVERS, Span
from hier_peft.taggers.behind_context import without_contexts
from hier_peft.taggers.spans import Tagger

# Each pattern is tried only if one of its literals is there, since every training example passes through here.
_ISABELLE = re.compile(r"proof \((?:prove|state|chain)\)|goal \(\d+ subgoals?\):")
_COQ_RULE = re.compile(r"={20}|_{20}\(1/|(?<![^\s\]])\|-(?![>|])|^Goal \d+:?$", re.MULTILINE)
_COQ_LITERALS = ("====", "____", "|-", "Goal ")
_ONLY_COQ = re.compile(r": nat$|⊢ forall ", re.MULTILINE)
_ONLY_LEAN = re.compile(r"[✝ℕℤℝ]|: (?:Nat|Int|List|Type u)\b|\bType u_\d|(?:^|\])case \S+$", re.MULTILINE)
_FAMILIES = {**{name: name for name in PROVERS}, "lean-paper": "lean", "lean-shuffled": "lean", "rocq": "coq"}


def prover_of(text: str) -> str | None:
    """One of `PROVERS`, or None if the text shows no state. Some of Coq's clients print `⊢` too."""
    text = without_contexts(text)
    if ("proof (" in text or "goal (" in text) and _ISABELLE.search(text):
        return "isabelle"
    has_rule = any(literal in text for literal in _COQ_LITERALS) and _COQ_RULE.search(text)
    if (has_rule or ((": nat" in text or "⊢ forall" in text) and _ONLY_COQ.search(text))) and not _is_lean(text):
        return "coq"
    return "lean" if "⊢" in text else None


def _is_lean(text: str) -> bool:
    """A comment in Lean may hold what looks like Coq's rule."""
    return bool(re.search(r":= by\b", text) or ("⊢" in text and _ONLY_LEAN.search(text)))


def likelier_tagger(text: str, chosen: str) -> str | None:
    """The built-in tagger whose prover seems to have printed the text, if `chosen` is another prover's."""
    family, prover = _FAMILIES.get(chosen), prover_of(text)
    if family in (None, prover) or (family, prover, _is_lean(text)) == ("coq", "lean", False):
        return None
    return prover


def family_of(tagger: str) -> str:
    """The prover that a built-in tagger is for. Any other tagger is a family of its own."""
    return _FAMILIES.get(tagger, tagger)


def language_of(tagger: str) -> str | None:
    """For a reader: what a built-in tagger is for."""
    return {"lean": "Lean 4", "coq": "Coq (Rocq)", "isabelle": "Isabelle"}.get(family_of(tagger))


def narrowed(chosen: str, provers: Collection[str | None]) -> str:
    """The name to record for a tagger that has met texts of these provers. For `auto` it is theirs, if they agree."""
    found = set(filter(None, provers)) or {"lean"}
    return found.pop() if chosen == AUTO and len(found) == 1 else chosen


class AutoTagger:
    """Each text goes to the tagger of the prover that printed it. One with no state is read as Lean source."""

    def __init__(self, taggers: Mapping[str, Tagger]) -> None:
        self._taggers = taggers

    def tag(self, text: str) -> Sequence[Span]:
        return self._taggers[prover_of(text) or "lean"].tag(text)
