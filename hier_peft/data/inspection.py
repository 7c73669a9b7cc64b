"""What the regularizer would do with a data set, measured on the very tokens that training would see."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hier_peft.config import DEEPSEEK, DEEPSEEK_BARE
from hier_peft.data.layouts import Columns
from hier_peft.data.reading import read_examples
from hier_peft.errors import HierPeftError, require_counts
from hier_peft.files import PathLike, as_name
from hier_peft.lean_text.statements import before_last_theorem
from hier_peft.levels import AUTO, Level
from hier_peft.prompts.advice import WEAK_SHARE, WHOLE_PROOF_ADVICE
from hier_peft.prompts.encoding import Encoder
from hier_peft.prompts.examples import Example, ProofContext
from hier_peft.prompts.formats import get_prompt_format
from hier_peft.prompts.tokenizer import load_tokenizer
from hier_peft.sources.opening import Data, open_source
from hier_peft.sources.report import Report
from hier_peft.taggers.guess import likelier_tagger, narrowed, prover_of
from hier_peft.taggers.registry import get_tagger, tagger_name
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


@dataclasses.dataclass
class Shortening:
    """What `max_length` cost, in examples that were shortened and in those that were left out."""

    tokens_lost: int = 0
    limited_examples_lost: int = 0
    """Those that have a limited pair uncut, and none now."""
    limited_examples_gained: int = 0

    def add(self, uncut_levels: list[int], kept_levels: list[int]) -> None:
        self.tokens_lost += len(uncut_levels) - len(kept_levels)
        before, after = has_limited_pair(uncut_levels), has_limited_pair(kept_levels)
        self.limited_examples_lost += before and not after
        self.limited_examples_gained += after and not before


@dataclasses.dataclass
class Inspection:
    report: Report
    prompt_format: str
    tagger: str
    tokens_by_level: Counter[int] = dataclasses.field(default_factory=Counter)
    examples_by_length: Counter[int] = dataclasses.field(default_factory=Counter)
    target_tokens: int = 0
    limited_examples: int = 0
    """Those in which some token follows one of a higher level."""
    limited_tokens: int = 0
    """Those that follow a token of a higher level: the only ones whose attention the loss acts on."""
    untagged_examples: int = 0
    """Those in whose prompt the tagger found nothing but context."""
    examples_without_target: int = 0
    likelier_tagger: str | None = None
    whole_proofs: int = 0
    shortening: Shortening = dataclasses.field(default_factory=Shortening)

    @property
    def limited_examples_uncut(self) -> int:
        return self.limited_examples + self.shortening.limited_examples_lost - self.shortening.limited_examples_gained

    def add(self, levels: list[int], prompt_length: int) -> None:
        limited = sum(level < highest for level, highest in zip(levels, itertools.accumulate(levels, max), strict=True))
        self.limited_tokens += limited
        self.limited_examples += limited > 0
        self.tokens_by_level.update(levels)
        self.examples_by_length[len(levels)] += 1
        self.target_tokens += len(levels) - prompt_length
        self.examples_without_target += len(levels) == prompt_length

    def length_at(self, share: float) -> int:
        """The least length that this share of the examples does not exceed."""
        lengths = sorted(self.examples_by_length)
        counts = itertools.accumulate(self.examples_by_length[length] for length in lengths)
        needed = share * self.examples_by_length.total()
        return next(length for length, count in zip(lengths, counts, strict=True) if count >= needed)

    def verdict(self) -> str:
        examples = self.report.examples
        if self.likelier_tagger:
            return f"These look like states for the tagger {self.likelier_tagger!r}, not {self.tagger!r}. Choose that."
        if self.untagged_examples == examples:
            return (
                f"The regularizer will do nothing on this data: the tagger {self.tagger!r} finds no proof state in it. "
                "Try one example with `hier-peft tag`."
            )
        is_weak = self.limited_examples < WEAK_SHARE * examples
        if is_weak and 2 * self.whole_proofs > examples:
            reach = f"acts on only {self.limited_examples:,} of {examples:,} examples"
            return f"The regularizer {reach if self.limited_examples else 'will do nothing here'}. {WHOLE_PROOF_ADVICE}"
        if not self.limited_examples and self.limited_examples_uncut:
            return "The regularizer will do nothing here: shortening removes its signal. Raise --max-length."
        if not self.limited_examples:
            return (
                "The regularizer will do nothing on this data. It penalises attention to an earlier token of a higher "
                "level, and here the levels of every example already rise from context to goal. Only a later goal with "
                "its own locals or name, a type declared after another local, or a state below its theorem gives it "
                "something to act on."
            )
        reach = (
            f"The regularizer acts on {self.limited_examples:,} of {examples:,} examples "
            f"({self.limited_examples / examples:.1%}), and on "
            f"{self.limited_tokens / self.tokens_by_level.total():.1%} of all tokens."
        )
        return reach + (" That is little: expect next to no effect. States with all their goals give more." * is_weak)

    def to_dict(self) -> dict[str, Any]:
        lengths = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
        return {
            "version": 1,
            **dataclasses.asdict(self.report),
            "prompt_format": self.prompt_format,
            "tagger": self.tagger,
            "limited_examples": self.limited_examples,
            "limited_examples_uncut": self.limited_examples_uncut,
            "limited_examples_lost": self.shortening.limited_examples_lost,
            "tokens_lost": self.shortening.tokens_lost,
            "untagged_examples": self.untagged_examples,
            "examples_without_target": self.examples_without_target,
            "tokens": self.tokens_by_level.total(),
            "target_tokens": self.target_tokens,
            "limited_tokens": self.limited_tokens,
            "tokens_per_level": {level.name.lower(): self.tokens_by_level[level] for level in Level},
            "lengths": {name: self.length_at(share) for name, share in lengths.items()},
            "verdict": self.verdict(),
        }


def inspect_data(
    data: Data,
    model: "PathLike | PreTrainedTokenizerBase | None" = None,
    *,
    prompt_format: str | None = None,
    tagger: str | Tagger = AUTO,
    merge_levels: str | Sequence[str] | None = (),
    max_length: int = 1024,
    split: str | None = None,
    columns: Columns = None,
    skip_bad_rows: bool = False,
    limit: int | None = None,
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """Find out how much of a data set the flow loss can act on, before you train on it.

    Args:
        data: A file, a folder, an archive, a hub name, a `datasets` object or a list of rows.
        model: The model whose tokenizer to use, or that tokenizer. By default it is Pythia's.
        prompt_format: A name or a template. By default it is `llmstep` for states and `deepseek-prover` for theorems.
        tagger, merge_levels: As in `get_tagger`.
        max_length: The most tokens in an example.
        split: The split to read, if the data has several.
        columns: Your columns by role, as in `"state=before,tactic=next"`.
        skip_bad_rows: Count rows that cannot be read, and go on.
        limit: Look at this many examples only.
        trust_remote_code: Run the tokenizer's own code.

    Returns:
        What `hier-peft inspect --json` prints, with `examples`, `limited_examples` and a `verdict`.

    Example:
        >>> hier_peft.inspect_data("steps.jsonl")["verdict"]
    """
    require_counts(limit=limit)
    # Mistakes in these are reported before the seconds that a tokenizer takes to load.
    tagger, source = get_tagger(tagger, merge_levels or ()), open_source(data, split)
    tokenizer, tokenizer_name = _load_tokenizer(model, trust_remote_code)
    report, token_tagger = Report(), TokenTagger(tokenizer, tagger)
    examples = _as_prompted(read_examples(source, split, columns, skip_bad_rows, report), prompt_format, report)
    first = next(examples)
    prompt_format = prompt_format or (DEEPSEEK if first.kind == "proof" else "llmstep")
    inspection = Inspection(report, prompt_format, tagger_name(tagger))
    inspection.likelier_tagger = likelier_tagger(first.question, inspection.tagger)

    def count_loss(uncut: list[int], kept: list[int]) -> None:
        inspection.shortening.add(token_tagger(uncut), token_tagger(kept))

    encoder = Encoder(tokenizer, get_prompt_format(prompt_format, tokenizer), max_length, report, count_loss)
    provers: set[str | None] = set()
    for batch in encoder.batches(itertools.islice(itertools.chain([first], examples), limit)):
        for prompt_ids, target_ids, example in batch:
            levels = token_tagger(prompt_ids + target_ids)
            inspection.add(levels, len(prompt_ids))
            provers.add(prover_of(example.question))
            inspection.whole_proofs += example.kind == "proof" and example.target is not None
            inspection.untagged_examples += _is_untagged(example, levels, token_tagger.tagger)
    inspection.tagger = narrowed(inspection.tagger, provers)
    if not report.examples:
        raise HierPeftError(f"No example fits a length of {max_length} tokens in {report}")
    if limit is not None and next(examples, None):
        report.examples -= 1
        report.note(f"only the first {limit:,} examples were looked at")
    if inspection.examples_without_target:
        report.note(f"{inspection.examples_without_target:,} statements have no proof, so they cannot be trained on")
    return inspection.to_dict() | {"tokenizer": tokenizer_name}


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
        if example.first_goal and prompt_format not in (DEEPSEEK, DEEPSEEK_BARE, "chat"):
            report.note("each statement is inspected as its first goal")
            header = before_last_theorem(example.text)
            context = ProofContext(example.theorem, header, example.text.removeprefix(header).strip(), ())
            example = Example("step", example.first_goal, None, example.theorem, context=context)
        yield example
