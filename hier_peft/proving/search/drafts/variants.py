"""Changes that loosen or tighten a step, or a term in one."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from hier_peft.common.lean_text.syntax import mask_code
from hier_peft.lean.syntax_tree import TERM, Node
from hier_peft.proving.search.drafts.changes import Change, Rule, rewritten

_SIMP = r"(?:simp|simpa|simp_all|dsimp)\b(?![!?])"
_VARIANTS = (
    (r"(simpa\b.*?\busing)(?!!)", r"\1!", "write `using!` for `using`"),
    (rf"((?:{_SIMP}|grind\b)[^\[]*?) only\b(?: \[\])?", r"\1", "drop `only`"),
    (rf"({_SIMP}(?: [+-]\w+)*) \[", r"\1 only [", "add `only`"),
    (r"simpa\b.*?\busing!? ", "exact ", "write `exact` for `simpa`"),
    (r"exact\b(?=\s)", "simpa using", "write `simpa using` for `exact`"),
    (r"exact\b(?=\s)", "simpa using!", "write `simpa using!` for `exact`"),
    (r"(?:exact|refine)\b(?=\s)", "apply", "write `apply`"),
    (r"apply\b(?=\s)", "exact", "write `exact` for `apply`"),
    (r"exact\b(?=\s)", "exact_mod_cast", "write `exact_mod_cast` for `exact`"),
    (r"(?:rw|rewrite|dsimp only)\b(?=\s)", "simp only", "write `simp only`"),
    (r"(?:rw|rewrite)\b", "erw", "write `erw` for `rw`"),
    (r"rwa\b", "simpa only", "write `simpa only` for `rwa`"),
    (r"rw\b", "simp", "write `simp` for `rw`"),
    (r"rw\b", "rewrite", "write `rewrite` for `rw`"),
    (r"simp only\b", "rw", "write `rw` for `simp only`"),
    (r"dsimp\b", "simp", "write `simp` for `dsimp`"),
    (r"unfold (\S+)(?=$| at )", r"simp only [\1]", "write `simp only` for `unfold`"),
    (r"simp\b(.*?)(?: at [^\[\]]*)?$", r"simp_all\1", "write `simp_all` for `simp`"),
    (r"(simp\b.* at [^\[\]⊢*]*)$", r"\1 ⊢", "simplify the goal too"),
    (r"(?:omega|lia|decide|trivial|contradiction|assumption|rfl)$", "grind", "write `grind`"),
    (r"(?:grind|lia|decide)$", "omega", "write `omega`"),
    (r"(?:omega|decide|trivial|contradiction|assumption|rfl)$", "simp_all", "write `simp_all`"),
    (r"decide$", "decide +kernel", "add `+kernel`"),
)
"""Each is a pattern for the start of a tactic, what takes its place, and the words for that."""
_SLOWER_VARIANTS = (
    *((f"({_SIMP})", rf"\1 +{flag}", f"add `+{flag}`") for flag in ("instances", "arith", "decide", "zetaDelta")),
    (r"(simp|simp_all)\b(?![!?])", r"\1!", "let `simp` unfold definitions"),
    (r"(?:simp|simp_all|rw)(?: only)?( \[.*\])?(?: at [^\[\]]*)?$", r"grind\1", "write `grind`"),
    (r"(?:exact|simpa using!?) (.*)$", r"have := \1; grind", "give its term to `grind`"),
    (r"grind\b(?!\?)", "grind (ematch := 12) (gen := 12)", "let `grind` instantiate more"),
    (r"grind\b(?!\?)", "grind (splits := 30)", "let `grind` split more"),
    (r"grind\b(?!\?)", "grind +locals", "let `grind` unfold the file's definitions"),
    (r"grind(?: only)?( \[.*\])?$", r"simp_all\1", "write `simp_all` for `grind`"),
)
_TAKES_LEMMAS = re.compile(rf"(?:{_SIMP}|grind\b)(?: +(?:[+-]\w+|\([^()]*\)|only\b))*(\s*\[)?")
_FOR_A_TERM = ("by simpa using {}", "by simpa using! {}", "by omega", "by simp", "by assumption", "by grind")
ADD_TO_LIST = "add {} to the list"
_MOST_ARGUMENTS = 6


def variants_of(tactic: Node) -> Iterator[Change]:
    return _by_table(tactic, _VARIANTS)


def slower_variants_of(tactic: Node) -> Iterator[Change]:
    return _by_table(tactic, _SLOWER_VARIANTS)


def _by_table(tactic: Node, table: Iterable[tuple[str, str, str]]) -> Iterator[Change]:
    for pattern, replacement, words in table if tactic.role != TERM else ():
        if found := re.match(pattern, tactic.text, re.DOTALL):
            yield Change(
                Rule(words), tactic, tactic.start, tactic.start + len(found[0].encode()), found.expand(replacement)
            )


def with_lemmas(tactic: Node, lemmas: Iterable[str]) -> Iterator[Change]:
    """Each at the end of the tactic's list, if it is one that simplifies."""
    if not (head := _TAKES_LEMMAS.match(mask_code(tactic.text))):
        return
    closing = next((one for one in tactic.walk(enters=()) if one.text == "]"), None) if head[1] else None
    for lemma in lemmas:
        if closing:
            last = closing.token_before
            position, text = closing.position_before, lemma if last and last.text in ("[", ",") else f", {lemma}"
        else:
            position, text = tactic.start + len(head[0].encode()), f" [{lemma}]"
        yield Change(Rule(ADD_TO_LIST, lemma), tactic, position, position, text)


def turned_round(tactic: Node, position: int) -> Iterator[Change]:
    """The rewriting rule at a position, in the other direction."""
    for rule in (one for one in tactic.walk(enters=()) if one.kind in ("rwRule", "simpLemma")):
        if rule.start <= position < rule.stop:
            turned = rule.text.removeprefix("←").lstrip() if rule.text.startswith("←") else f"← {rule.text}"
            yield rewritten(Rule("turn {} round", rule.text), rule, turned)


def term_variants(wrong: list[Node], root: Node) -> Iterator[Change]:
    """`wrong` are the terms around an error, the smallest first."""
    for call in [one for one in wrong if one.kind == "app"][:1]:
        yield from _other_arguments(call, wrong[0])
    whole = [one for one in wrong if one.is_argument or one.is_value or one is root]
    for term in whole[:2]:
        inner = term.text[1:-1] if term.kind == "paren" else term.text
        for form in _FOR_A_TERM:
            text = form.replace("{}", inner)
            yield rewritten(Rule("write {} for a term", form.replace("{}", "…")), term, as_term(term, text))
    for term in wrong[:1]:
        turned = f"{term.text}.symm" if term.kind in ("ident", "paren", "proj") else f"({term.text}).symm"
        yield rewritten(Rule("add `.symm`"), term, turned)
        if term.kind in ("ident", "proj"):
            yield rewritten(Rule("leave the arguments to Lean"), term, as_term(term, f"{term.text} .."))


def as_term(old: Node, text: str) -> str:
    return text if old.is_value else f"({text})"


def _other_arguments(call: Node, wrong: Node) -> Iterator[Change]:
    """A lemma's explicit arguments may have become more or fewer, or changed places."""
    function, arguments = call.parts[0], call.parts[1].parts
    yield rewritten(Rule("leave the arguments to Lean"), call, function.text)
    yield rewritten(Rule("leave the arguments to Lean"), call, f"{function.text} ..")
    yield Change(Rule("add the argument `_`"), call, call.stop, call.stop, " _")
    for argument in sorted(arguments, key=lambda one: abs(one.start - wrong.start))[:_MOST_ARGUMENTS]:
        yield Change(Rule("add the argument `_`"), call, argument.start, argument.start, "_ ")
        yield Change(Rule("drop the argument {}", argument.text), call, argument.position_before, argument.stop, "")
        if argument.text != "_":
            yield rewritten(Rule("write `_` for {}", argument.text), argument, "_")
    for first, second in list(pairwise(arguments))[:_MOST_ARGUMENTS]:
        yield Change(Rule("swap two arguments"), call, first.start, second.stop, f"{second.text} {first.text}")
