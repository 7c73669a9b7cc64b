"""What the flow loss would act on in a data set, measured on the very tokens that training would see."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, cast

from pydantic import Field

from hier_peft.common.config import DEEPSEEK, DEEPSEEK_BARE
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_name
from hier_peft.common.lean_text.statements import before_last_theorem
from hier_peft.common.levels import AUTO, Level
from hier_peft.common.settings import Count, Option, job
from hier_peft.common.user_files.opening import Data, open_source
from hier_peft.common.user_files.report import Report
from hier_peft.data.prompts.advice import WEAK_SHARE, WHOLE_PROOF_ADVICE, advice_for_tagger
from hier_peft.data.prompts.encoding import Encoded, Encoder
from hier_peft.data.prompts.examples import Example, ProofContext
from hier_peft.data.prompts.formats import PROMPT_FORMATS, get_prompt_format
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.data.prompts.tokenizer import load_tokenizer
from hier_peft.data.reading import read_examples
from hier_peft.data.rows import RowOptions, SkipBadRows
from hier_peft.taggers.guess import likelier_tagger, narrowed, prover_of
from hier_peft.taggers.registry import MERGE_LEVELS_HELP, TAGGER_HELP, get_tagger, tagger_name
from hier_peft.taggers.spans import Tagger
from hier_peft.taggers.tokens import TokenTagger, has_limited_pair

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

DEFAULT_TOKENIZER = "EleutherAI/pythia-70m"
# Chat rows can be inspected before a model is chosen.
_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}


@dataclass(frozen=True)
class InspectSettings(RowOptions):
    data: Annotated[
        Data,
        Option("A file, folder, archive, URL or OWNER/NAME on the hub; in Python, rows too.", str, is_argument=True),
    ]
    model: Annotated[
        "PathLike | PreTrainedTokenizerBase | None",
        Option(f"Whose tokenizer to use. Default: {DEFAULT_TOKENIZER}.", str | None, aliases=("--tokenizer",)),
    ] = None
    _: KW_ONLY
    prompt_format: Annotated[
        str | None,
        Option(f"{', '.join(PROMPT_FORMATS)}, or a template. Default: llmstep for states, {DEEPSEEK} for theorems."),
    ] = None
    tagger: Annotated[str | Tagger, Option(TAGGER_HELP, str)] = AUTO
    merge_levels: Annotated[str | Sequence[str] | None, Option(MERGE_LEVELS_HELP, list[str] | None)] = None
    max_length: Annotated[int, Field(ge=2), Option("The most tokens in an example.")] = 1024
    skip_bad_rows: SkipBadRows = False
    limit: Annotated[Count | None, Option("Look at this many examples only.")] = None
    trust_remote_code: Annotated[bool, Option("Run the tokenizer's own code.")] = False


class _Counts(TypedDict):
    limited_examples: int
    """Those in which some token follows one of a higher level."""
    limited_examples_uncut: int
    """Those that would be limited with no `max_length`."""
    limited_examples_lost: int
    """Those that are limited uncut, and no longer once they are shortened or left out."""
    tokens_lost: int
    untagged_examples: int
    """Those in whose prompt the tagger found nothing but context."""
    examples_without_target: int
    tokens: int
    target_tokens: int
    limited_tokens: int
    """Those that follow a token of a higher level: the only ones whose attention the loss acts on."""


class Inspection(_Counts):
    """What `hier-peft inspect --json` prints. The keys from `source` on are the fields of a `Report`."""

    version: int
    verdict: str
    tokenizer: str
    prompt_format: str
    tagger: str
    tokens_per_level: dict[str, int]
    lengths: dict[str, int]
    """The examples' `min`, `median`, `p95` and `max`, in tokens."""
    source: str
    layouts: list[str]
    rows: int
    examples: int
    truncated: int
    left_out: dict[str, int]
    bad_rows: list[str]
    notes: list[str]
    unused_columns: list[str]
    held_out_rows: int
    splits: list[str]
    prompt_formats: list[str | None]


@job(InspectSettings)
def inspect_data(settings: InspectSettings) -> Inspection:
    """Find out how much of a data set the flow loss can act on, before you train on it.

    Returns:
        What `hier-peft inspect --json` prints, with `examples`, `limited_examples` and a `verdict`.

    Example:
        >>> hier_peft.inspect_data("steps.jsonl")["verdict"]
        'The flow loss acts on 53 of 80 examples (66.2%), and on ...% of all tokens.'
    """
    # Mistakes in these are reported before the seconds that a tokenizer takes to load.
    tagger = get_tagger(settings.tagger, settings.merge_levels or (), settings.prompt_format)
    source = open_source(settings.data, settings.split)
    tokenizer, tokenizer_name = _load_tokenizer(settings.model, settings.trust_remote_code)
    report, tally = Report(), _Tally(TokenTagger(tokenizer, tagger))
    examples = read_examples(source, settings.split, settings.columns, settings.skip_bad_rows, report)
    examples = _as_prompted(examples, settings.prompt_format, report)
    first = next(examples)
    prompt_format = get_prompt_format(
        settings.prompt_format or (DEEPSEEK if first.kind == "proof" else "llmstep"), tokenizer
    )
    encoder = Encoder(tokenizer, prompt_format, settings.max_length, report, tally.add_too_long)
    for batch in encoder.batches(itertools.islice(itertools.chain([first], examples), settings.limit)):
        for encoded in batch:
            tally.add(encoded)
    if not report.examples:
        raise HierPeftError(f"No example fits a length of {settings.max_length} tokens in {report}")
    if settings.limit and next(examples, None):
        report.examples -= 1
        report.note(f"only the first {settings.limit:,} examples were looked at")
    if unproved := tally.counts["examples_without_target"]:
        report.note(f"{unproved:,} statements have no proof, so they cannot be trained on")
    name = narrowed(tagger_name(tagger), tally.provers)
    facts = {
        "version": 1,
        **asdict(report),
        "prompt_format": prompt_format.name,
        "tagger": name,
        **tally.counts,
        "tokens_per_level": {level.name.lower(): tally.tokens_by_level[level] for level in Level},
        "lengths": {quantile: tally.length_at(share) for quantile, share in _QUANTILES.items()},
        "verdict": tally.verdict(report.examples, name, likelier_tagger(first.question, tagger_name(tagger))),
        "tokenizer": tokenizer_name,
    }
    return cast(Inspection, facts)


class _Tally:
    def __init__(self, levels_of: TokenTagger) -> None:
        self.levels_of = levels_of
        self.counts = cast(_Counts, dict.fromkeys(_Counts.__annotations__, 0))
        self.tokens_by_level: Counter[int] = Counter()
        self.examples_by_length: Counter[int] = Counter()
        self.provers: set[str | None] = set()
        self.whole_proofs = 0

    def add(self, encoded: Encoded) -> None:
        prompt_ids, target_ids, example, _ = encoded
        counts, levels = self.counts, self.levels_of(prompt_ids + target_ids)
        limited = sum(level < highest for level, highest in zip(levels, itertools.accumulate(levels, max), strict=True))
        counts["tokens"] += len(levels)
        counts["target_tokens"] += len(target_ids)
        counts["limited_tokens"] += limited
        if limited:
            counts["limited_examples"] += 1
            counts["limited_examples_uncut"] += 1
        if not target_ids:
            counts["examples_without_target"] += 1
        if _is_untagged(example, levels, self.levels_of.tagger):
            counts["untagged_examples"] += 1
        self.tokens_by_level.update(levels)
        self.examples_by_length[len(levels)] += 1
        self.provers.add(prover_of(example.question))
        if example.kind == "proof" and example.target is not None:
            self.whole_proofs += 1

    def add_too_long(self, uncut_ids: list[int], kept_ids: list[int]) -> None:
        """What `max_length` cost an example. `add` counts what is kept of it, if anything."""
        before, after = (has_limited_pair(self.levels_of(ids)) for ids in (uncut_ids, kept_ids))
        self.counts["tokens_lost"] += len(uncut_ids) - len(kept_ids)
        if before and not after:
            self.counts["limited_examples_lost"] += 1
            self.counts["limited_examples_uncut"] += 1
        elif after and not before:
            self.counts["limited_examples_uncut"] -= 1

    def length_at(self, share: float) -> int:
        """The least length that this share of the examples does not exceed."""
        lengths = sorted(self.examples_by_length)
        counts = itertools.accumulate(self.examples_by_length[length] for length in lengths)
        needed = share * self.examples_by_length.total()
        return next(length for length, count in zip(lengths, counts, strict=True) if count >= needed)

    def verdict(self, examples: int, tagger: str, likelier: str | None) -> str:
        counts, limited = self.counts, self.counts["limited_examples"]
        if likelier:
            return f"These look like states for the tagger {likelier!r}, not {tagger!r}. Choose that."
        if counts["untagged_examples"] == examples:
            return (
                f"The flow loss will do nothing on this data: the tagger {tagger!r} finds no proof state in it. "
                "Try one example with `hier-peft tag`."
            )
        is_weak = limited < WEAK_SHARE * examples
        if is_weak and 2 * self.whole_proofs > examples:
            reach = f"acts on only {limited:,} of {examples:,} examples" if limited else "will do nothing here"
            return f"The flow loss {reach}. {WHOLE_PROOF_ADVICE}"
        if not limited and counts["limited_examples_uncut"]:
            return "The flow loss will do nothing here: shortening removes its signal. Raise --max-length."
        if not limited:
            return (
                "The flow loss will do nothing on this data. It penalises attention to an earlier token of a higher "
                "level, and here the levels of every example already rise from context to goal. "
                + advice_for_tagger(tagger)
            ).strip()
        reach = (
            f"The flow loss acts on {limited:,} of {examples:,} examples ({limited / examples:.1%}), and on "
            f"{counts['limited_tokens'] / counts['tokens']:.1%} of all tokens."
        )
        if is_weak:
            return f"{reach} That is little: expect next to no effect. {advice_for_tagger(tagger)}".rstrip()
        return reach


def _load_tokenizer(name: "PathLike | PreTrainedTokenizerBase | None", trust_remote_code: bool) -> tuple[Any, str]:
    if isinstance(name, str | os.PathLike):
        return load_tokenizer(as_name(name), trust_remote_code), as_name(name)
    if name is not None:
        return name, name.name_or_path
    try:
        tokenizer, label = load_tokenizer(DEFAULT_TOKENIZER), DEFAULT_TOKENIZER
    except HierPeftError:
        from transformers import ByT5Tokenizer

        tokenizer, label = ByT5Tokenizer(), f"one token a byte, since {DEFAULT_TOKENIZER} cannot be fetched"
    tokenizer.chat_template = _CHATML
    return tokenizer, label


def _is_untagged(example: Example, levels: list[int], tagger: Tagger) -> bool:
    # `[PROOFSTEP]` makes the rest goal level even with no state before it, so the bare text has the last word.
    if any(Level.CONTEXT < level < Level.GOAL for level in set(levels)):
        return False
    return all(span.level is Level.CONTEXT for span in tagger.tag(example.question))


def _as_prompted(examples: Iterable[Example], prompt_format: str | None, report: Report) -> Iterator[Example]:
    """A step prover meets a benchmark's statement as its first goal."""
    for example in examples:
        if example.first_goal and prompt_format not in (DEEPSEEK, DEEPSEEK_BARE, "chat", *PUBLISHED):
            report.note("each statement is inspected as its first goal")
            header = before_last_theorem(example.text)
            context = ProofContext(example.theorem, header, example.text.removeprefix(header).strip(), ())
            example = Example("step", example.first_goal, None, example.theorem, context=context)
        yield example
