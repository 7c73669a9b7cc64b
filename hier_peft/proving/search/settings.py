"""The search's settings: everything but the theorems and the generator that decides a run's results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from hier_peft.common.errors import HierPeftError
from hier_peft.common.settings import Count, Option, Positive, Settings
from hier_peft.data.prompts.formats import only_whole_proofs
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.proving.tactics.settings import BEAM, MAX_SAMPLES, SAMPLE, Decoding

if TYPE_CHECKING:
    from hier_peft.proving.tactics.choice import SourceChoice

Strategy = Literal["best-first", "sampling", "whole-proof"]
BEST_FIRST: Strategy = "best-first"
SAMPLING: Strategy = "sampling"
WHOLE_PROOF: Strategy = "whole-proof"
DEFAULT_K = 8
Budgets = int | str | Sequence[int | str] | None
TACTIC_TOKENS, PROOF_TOKENS = 128, 2048
SECONDS_A_THEOREM = 600.0
_option = partial(Option, panel="Search")
Budget = Annotated[Count | None, _option("The budget K = attempts × samples.")]


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Settings):
    """As the user gives them. What is None follows from the others, from the budget K and from the source."""

    strategy: Annotated[Strategy, _option("best-first, sampling or, except for a hole, whole-proof.")] = BEST_FIRST
    attempts: Annotated[Count | None, _option("N, the independent attempts at a theorem or a hole.")] = None
    samples: Annotated[Count | None, _option("S, the candidates in one expansion.")] = None
    expansions: Annotated[Count, _option("T, the expansions in one attempt.")] = 100
    time_limit: Annotated[
        Positive | None,
        _option(f"Seconds for a theorem. Default: {SECONDS_A_THEOREM:g}, or more for a published prover."),
    ] = None
    tactic_timeout: Annotated[Positive, _option("Seconds for a tactic.")] = 10.0
    decoding: Annotated[Decoding | None, _option("beam or sample. Default: beam, where it can be used.")] = None
    temperature: Annotated[Positive | None, _option("For sampling. Default: 1.")] = None
    top_p: Annotated[Annotated[Positive, Field(le=1)] | None, _option("For sampling. Default: 1.")] = None
    max_new_tokens: Annotated[
        Count | None, _option(f"Default: {TACTIC_TOKENS} for a tactic, {PROOF_TOKENS} for a whole proof.")
    ] = None
    normalize_length: Annotated[bool, _option("Divide a tactic's log-probability by its tokens.")] = False
    seed: Annotated[int, _option("With a theorem's name, it decides the samples.")] = 0

    def for_source(self, source: "SourceChoice", k: int | None) -> "SearchSettings":
        if self.strategy == WHOLE_PROOF and not source.poses_goals and (source.built_in or source.chat):
            raise HierPeftError(
                "Lookup and automation offer single steps, and neither they nor --chat take whole-proof."
            )
        given = self.part(SearchOptions)
        if published := PUBLISHED.get(name := source.format_name or ""):
            if self.strategy != WHOLE_PROOF:
                raise HierPeftError(only_whole_proofs(name))
            own = {"max_new_tokens": published.max_new_tokens, "time_limit": SECONDS_A_THEOREM + source.reply_seconds}
            if self.decoding != BEAM:
                own |= {"temperature": published.temperature, "top_p": published.top_p}
            given |= {option: value for option, value in own.items() if given[option] is None}
        return SearchSettings.create(k, default_k=source.list_length or DEFAULT_K, beam=source.has_beam, **given)


@dataclass(frozen=True, kw_only=True)
class SearchSettings(SearchOptions):
    """With every blank filled in, as a search reads them and a run's manifest stores them."""

    attempts: int = 1
    samples: int = DEFAULT_K
    time_limit: float = SECONDS_A_THEOREM
    decoding: Decoding = BEAM
    temperature: float = 1.0
    top_p: float = 1.0
    max_new_tokens: int = TACTIC_TOKENS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples > MAX_SAMPLES:
            raise HierPeftError(f"samples can be {MAX_SAMPLES} at most, not {self.samples}. Make more attempts.")
        if self.strategy == SAMPLING and (self.samples != 1 or self.decoding == BEAM):
            raise HierPeftError("Single-pass sampling draws one tactic at a time: it has no beam, and samples is 1.")
        if self.normalize_length and self.strategy != BEST_FIRST:
            raise HierPeftError("normalize_length ranks the states of a best-first search; no other strategy has any.")
        if self.decoding == BEAM and self.attempts > 1:
            raise HierPeftError("With decoding 'beam', every attempt would repeat the first. Use decoding 'sample'.")
        if self.decoding == BEAM and (self.temperature, self.top_p) != (1, 1):
            raise HierPeftError("temperature and top_p do not act on decoding 'beam'. Use decoding 'sample'.")

    @property
    def k(self) -> int:
        return self.attempts * self.samples

    @classmethod
    def create(cls, k: int | None = None, *, default_k: int = DEFAULT_K, beam: bool = True, **given: Any) -> Self:
        """Fill in what is missing or None, from K = N × S and the strategy. `beam`: whether the generator has one."""
        given = {name: value for name, value in vars(SearchOptions(**given)).items() if value is not None}
        strategy = given["strategy"]
        if strategy == SAMPLING:
            given.setdefault("samples", 1)
        if "samples" in given:
            total = k or (DEFAULT_K if strategy == SAMPLING else 1)
            given.setdefault("attempts", max(total // given["samples"], 1))
        else:
            attempts = given.setdefault("attempts", 1)
            given["samples"] = max(k // attempts, 1) if k else default_k
        is_random = given["attempts"] > 1 or "temperature" in given or "top_p" in given
        given.setdefault("decoding", BEAM if beam and strategy == BEST_FIRST and not is_random else SAMPLE)
        given.setdefault("max_new_tokens", PROOF_TOKENS if strategy == WHOLE_PROOF else TACTIC_TOKENS)
        settings = cls(**given)
        if k is not None and settings.k != k:
            raise HierPeftError(f"K is attempts × samples, but {k} is not {settings.attempts} × {settings.samples}.")
        return settings


def parse_ks(budgets: Budgets) -> list[int]:
    """The budgets in `--k 1,2 --k 4`, smallest first."""
    texts = [str(budgets)] if isinstance(budgets, int | str) else list(map(str, budgets or ()))
    words = [word for text in texts for word in text.replace(",", " ").split() or [text]]
    if not all(word.isdecimal() and len(word) < 10 and int(word) > 0 for word in words):
        raise HierPeftError(f"--k takes whole numbers above 0, such as 8 or 1,2,4, not {','.join(texts)!r:.60}.")
    return sorted(set(map(int, words)))
