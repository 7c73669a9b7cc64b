"""What a goal at one place may draw on, and the best of that for a given state."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from operator import attrgetter
from typing import TYPE_CHECKING, Self

from hier_peft.common.lean_text.goals import Goal
from hier_peft.data.prompts.background import as_entry, step_entry, within_size
from hier_peft.lean.index.outline import Definition, Lemma, Outline, PastStep

if TYPE_CHECKING:  # It brings in NumPy, for which `--help` must not wait.
    from hier_peft.lean.index.similarity import Terms, Texts

MAX_DEFINITIONS = 8
SHOWN_LEMMAS = SHOWN_STEPS = 4
WHOLE_TEXT = 2**31
"""As a line, it stands below all of a text."""


@dataclass(frozen=True)
class Offer:
    """What the project has for a state, the most useful first. A step comes with its similarity, from 0 to 1."""

    definitions: list[Definition]
    lemmas: list[Lemma]
    steps: list[tuple[PastStep, float]]
    is_whole: bool = True
    """Whether all that the goal may draw on had been read."""

    def with_lemmas(self, others: Sequence[Lemma]) -> Self:
        """They take turns with its own."""
        in_turns = filter(None, chain.from_iterable(zip_longest(others, self.lemmas)))
        return replace(self, lemmas=list({lemma.name: lemma for lemma in in_turns}.values()))

    @property
    def text(self) -> str:
        """As steps store it and prompts show it. The kinds take turns, so that a cut leaves some of each."""
        by_tactic: dict[str, PastStep] = {}
        for step, _ in self.steps:
            by_tactic.setdefault(step.tactic, step)
        steps = islice(by_tactic.values(), SHOWN_STEPS)
        entries = zip_longest(
            [as_entry(definition.text) for definition in self.definitions],
            [step_entry(step.theorem, Goal.read(step.goal).conclusion, step.tactic) for step in steps],
            [f"theorem {lemma.name} {' '.join(lemma.signature.split())}" for lemma in self.lemmas[:SHOWN_LEMMAS]],
        )
        return within_size(filter(None, chain.from_iterable(entries)))


@dataclass(frozen=True)
class Searchable:
    """An outline with the terms of its lemmas and steps."""

    outline: Outline
    lemma_terms: "list[Terms]"
    step_terms: "list[Terms]"

    @classmethod
    def of(cls, outline: Outline) -> Self:
        from hier_peft.lean.index.similarity import terms_of

        lemma_terms = [terms_of(Goal.of_signature(lemma.signature)) for lemma in outline.lemmas]
        return cls(outline, lemma_terms, [terms_of(Goal.read(step.goal)) for step in outline.steps])

    @classmethod
    def joined(cls, parts: Sequence["Searchable"]) -> Self:
        lemma_terms = [terms for one in parts for terms in one.lemma_terms]
        step_terms = [terms for one in parts for terms in one.step_terms]
        return cls(Outline.joined(part.outline for part in parts), lemma_terms, step_terms)

    @classmethod
    def imported(cls, modules: Sequence["Searchable"]) -> Self:
        """Several modules as one, without their private lemmas."""
        whole = cls.joined(modules)
        public = [pair for pair in zip(whole.outline.lemmas, whole.lemma_terms, strict=True) if not pair[0].is_private]
        outline = replace(whole.outline, lemmas=[lemma for lemma, _ in public])
        return cls(outline, [terms for _, terms in public], whole.step_terms)

    @cached_property
    def texts(self) -> "tuple[Texts, Texts]":
        """Of the lemmas, and of the steps."""
        from hier_peft.lean.index.similarity import Texts

        return Texts(self.lemma_terms), Texts(self.step_terms)

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        return {name: definition for definition in self.outline.definitions for name in definition.defines}


@dataclass(frozen=True)
class Scope:
    """The project's modules that a file imports, and the commands of the file that start above `line`."""

    imported: Searchable
    own: Searchable
    line: int = WHOLE_TEXT
    is_whole: bool = True

    def offer(self, state: str, mentions: Sequence[str]) -> Offer:
        """`mentions` are the constants of the state's first goal, as Lean reports them."""
        from hier_peft.lean.index.similarity import most_similar, terms_of

        query, shelves = terms_of(Goal.read(state)), (self.imported, self.own)
        imported, own = (shelf.outline for shelf in shelves)
        counts = (
            (len(imported.lemmas), self._count_above(own.lemmas)),
            (len(imported.steps), self._count_above(own.steps)),
        )
        lemmas, steps = (
            most_similar(
                query, [(shelf.texts[kind], count) for shelf, count in zip(shelves, counts[kind], strict=True)]
            )
            for kind in range(2)
        )
        return Offer(
            list(islice(self._definitions(mentions), MAX_DEFINITIONS)),
            [shelves[match.shelf].outline.lemmas[match.place] for match in lemmas],
            [(shelves[match.shelf].outline.steps[match.place], match.similarity) for match in steps],
            self.is_whole,
        )

    def _count_above(self, entries: Sequence[Lemma | PastStep]) -> int:
        return bisect_left(entries, self.line, key=attrgetter("line"))

    def _definitions(self, mentions: Sequence[str]) -> Iterator[Definition]:
        """Those that the goal mentions, then those that they mention, and so on."""
        waiting, seen = list(mentions), set[str]()
        for name in waiting:
            own = self.own.definitions.get(name)
            definition = own if own and own.line < self.line else self.imported.definitions.get(name)
            if definition and name not in seen:
                seen.update(definition.defines)
                waiting += definition.mentions
                yield definition
