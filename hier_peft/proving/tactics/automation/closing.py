"""Tactics that may close a goal by themselves."""

from collections.abc import Iterator, Sequence

from hier_peft.lean.facts import Fit
from hier_peft.proving.tactics.automation.goal import LONGER, LONGEST, KnownGoal, Move, given

_MOST_RULES = 30


def hinted(goal: KnownGoal) -> Iterator[Move]:
    """With the user's hints. As fitting lemmas, they get their other uses in the later stages."""
    if hints := goal.facts.hints:
        yield from (Move(0.05, f"exact {hint} ..") for hint in hints)
        yield from (Move(0.05, given(tactic, hints)) for tactic in ("simp", "simp_all", "solve_by_elim"))
        yield from (Move(0.3, given("simp_all", goal.direct, hints)), Move(0.4, given("grind +lax", hints), LONGER))
        yield Move(0.6, given("grind +lax", goal.direct, goal.predicates, hints), LONGER)
        for hint in hints:
            yield from (Move(0.7, step) for step in (f"apply {hint}", f"rw [{hint}]", f"simp only [{hint}] at *"))
            yield from (Move(1.2, step) for step in (f"rw [← {hint}]", f"have := @{hint}"))


def plain_closers(goal: KnownGoal) -> Iterator[Move]:
    yield from (Move(0.0, tactic) for tactic in ("rfl", "assumption", "contradiction", "omega"))
    yield from (Move(0.1, given("simp", goal.direct)), Move(0.1, given("simp_all", goal.own)))
    yield from (Move(0.5, "simp"), Move(0.5, "simp_all"), Move(0.6, given("simp_all", goal.direct)))
    yield Move(0.7, "decide")
    if goal.rules or goal.facts.head != "Eq":
        yield Move(0.7, given("solve_by_elim", goal.rules[:_MOST_RULES], _sides(goal)))
    grind = given("grind", goal.direct, goal.predicates)
    yield from (
        Move(0.8, grind),
        Move(2.0, "grind"),
        Move(2.0, given("grind +lax", goal.own, goal.endless, goal.predicates)),
    )
    yield Move(4.0, grind, LONGEST)
    if any(name.startswith("BitVec") for name in goal.facts.mentions):
        yield Move(1.0, "bv_omega")
    yield from (Move(1.0, tactic) for tactic in goal.facts.tactics if tactic not in ("mvcgen", "bv_decide"))
    yield Move(3.0, given("simp_all", goal.own, goal.library))


def closers_with_lemmas(goal: KnownGoal) -> Iterator[Move]:
    for fit in goal.fits:
        if fit.application and not fit.application.goals:
            yield Move(0.2, f"exact {fit.application.term}")
    rewrites = [fit.name for fit in goal.lemmas if fit.rewrites and not fit.is_simp][:8]
    from_library = [fit.name for fit in goal.library_lemmas if fit.rewrites and not fit.is_simp][:8]
    consequences = [fit.consequence for fit in goal.fits if fit.consequence and fit.kind != "library"][:6]
    applying = [fit.name for fit in goal.lemmas if fit.application][:6]
    nearest = [fit.name for fit in goal.lemmas]
    fitting = _fitting(goal.lemmas)
    if rewrites or consequences:
        yield Move(0.9, given("simp_all", goal.direct, rewrites, consequences))
        yield Move(1.0, given("simp_all", rewrites))
    if nearest:
        yield Move(1.2, given("solve_by_elim", consequences, applying, goal.rules[:_MOST_RULES], _sides(goal)))
        yield Move(1.3, given("grind +lax", goal.direct, goal.predicates, fitting[:8], nearest[:4]))
        yield Move(2.5, given("grind +lax", fitting[:8], nearest[:8]))
        yield Move(2.4, given("simp_all", goal.own, nearest[:5]))
        yield Move(3.0, given("solve_by_elim", consequences, nearest[:8], _sides(goal)))
        yield Move(3.4, given("grind +lax", goal.own, goal.endless, goal.predicates, fitting[:8], nearest[:20]), LONGER)
    for rank, lemma in enumerate(rewrites):
        yield Move(1.8 + 0.2 * rank, given("simp", goal.direct, [lemma, "*"]))
        yield Move(1.5 + 0.2 * rank, f"simp only [{lemma}] at *")
    for rank, lemma in enumerate(from_library):
        yield Move(2.0 + 0.2 * rank, given("simp_all", goal.direct, [lemma]))
    backwards = [fit.name for fit in (*goal.lemmas, *goal.library_lemmas) if fit.rewrites_back and fit.foreign < 3]
    for rank, lemma in enumerate(backwards[:6]):
        yield Move(2.0 + 0.15 * rank, given("simp", goal.direct, [f"← {lemma}"]))
    if library := [*_fitting(goal.library_lemmas)[:8], *(fit.name for fit in goal.library_lemmas[:6])]:
        yield Move(2.0, given("grind +lax", goal.direct, goal.predicates, fitting[:4], nearest[:4], library))


def lean_searches(goal: KnownGoal) -> Iterator[Move]:
    """`+suggestions` takes Lean's own ranking of the lemmas of all imports."""
    later = 1.0 if goal.depth else 0.0
    yield from (Move(3.0 + later, "exact?", LONGER), Move(3.4 + later, "grind? +suggestions", LONGER))
    if not goal.depth:
        yield from (Move(3.8, "simp_all? +suggestions", LONGER), Move(4.8, "try?", 0.3))


def _fitting(fits: Sequence[Fit]) -> list[str]:
    return [fit.name for fit in fits if fit.application or fit.rewrites or fit.consequence]


def _sides(goal: KnownGoal) -> list[str]:
    """`solve_by_elim` tries only the first constructor that fits."""
    return ["Or.inl", "Or.inr"] if goal.facts.head == "Or" else []
