"""A recipe's training and evaluation data, and how much of it the flow loss can act on."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError, require_counts
from hier_peft.common.levels import AUTO
from hier_peft.common.terminal import warn
from hier_peft.common.user_files.archives import is_archive
from hier_peft.common.user_files.download import is_url, without_secrets
from hier_peft.common.user_files.files import is_data_file
from hier_peft.common.user_files.folders import evaluation_split
from hier_peft.common.user_files.opening import first_columns
from hier_peft.common.user_files.report import Report
from hier_peft.data import prepare_dataset, split_by_theorem
from hier_peft.data.held_out import MARK, held_out_beside
from hier_peft.data.layouts import Columns, fold, parse_columns
from hier_peft.data.overlap import column_of, rows_shared_with, theorem_names
from hier_peft.data.preparing import Prepared
from hier_peft.data.prompts.advice import WEAK_SHARE, advice_for
from hier_peft.data.splitting import PROOFS_SHOWN, sample_rows, select_rows, shows_proofs_of
from hier_peft.models.card import as_code, is_hub_name
from hier_peft.models.seen import SeenTheorems
from hier_peft.taggers.guess import likelier_tagger, narrowed, prover_of
from hier_peft.taggers.registry import get_tagger
from hier_peft.taggers.tokens import TokenTagger, has_limited_pair
from hier_peft.training.arguments import LayeredSettings, RecipeArguments

SAMPLE_SIZE = 1000
DATA_RULES = 2
"""A run records how its data was chosen, and resumes so. Under 1, all rows stay, and nameless ones split by prompt."""


@dataclass
class Corpus:
    train: Any
    eval: Any
    """None if there is to be no evaluation."""
    lengths: np.ndarray
    """Of the training examples."""
    notes: list[str]
    description: str
    """For the model card, so with no path in it."""
    shortened: int = 0
    """How many examples of the training sources were shortened."""
    prompt_format: str | None = None
    """The one that the training examples are in. None if no one format writes them."""


def fit_splits(settings: LayeredSettings) -> None:
    """A recipe's default splits are those of its default data, and a plain file has none."""
    train_data = settings.values.get("train_data")
    if not train_data:
        raise HierPeftError("Name the training data with --train_data: a file, a LeanDojo folder or a hub name.")
    for name, given in (("train_split", train_data), ("eval_split", settings.values.get("eval_data", train_data))):
        if all(map(_is_plain_file, _listed(given))):
            settings.adapt(name, None, "a plain file has no splits")


def _is_plain_file(source: str) -> bool:
    if is_url(source):
        return is_data_file(without_secrets(source))
    return Path(source).is_file() and not is_archive(Path(source))


def _listed(sources: list[str] | str | None) -> list[str]:
    return [sources] if isinstance(sources, str) else sources or []


def load_corpus(
    options: RecipeArguments,
    tokenizer: Any,
    seed: int,
    seen: SeenTheorems,
    data_rules: int = DATA_RULES,
    withheld: Collection[str] = (),
    prepare: Callable[..., Prepared] = prepare_dataset,
) -> Corpus:
    """`seen` has the theorems that the model has been trained on already. No context shows a proof of `withheld`."""
    require_counts(max_train_samples=options.max_train_samples, max_eval_samples=options.max_eval_samples)
    sources, eval_sources = _listed(options.train_data), _listed(options.eval_data)
    columns = _columns_by_source(options, sources, eval_sources)

    def read(source: str, split: str | None) -> Prepared:
        settings = (options.prompt_format, options.max_length, split, columns[source], options.skip_bad_rows)
        return prepare(source, tokenizer, *settings, withheld)

    def prepare_for_evaluation(source: str) -> Prepared:
        prepared = read(source, options.eval_split)
        splits = prepared.report.splits
        if options.eval_split is None and len(splits) > 1 and (own := evaluation_split(splits)):
            return read(source, own)
        return prepared

    parts = [read(source, options.train_split) for source in sources]
    train, reports = _joined(parts), [part.report for part in parts]
    notes, whole = list(map(str, reports)), train
    train = train.remove_columns([name for name in train.column_names if name == PROOFS_SHOWN])
    held_out = None
    if eval_sources or options.eval_split:
        parts = list(map(prepare_for_evaluation, eval_sources or sources))
        held_out = _joined(parts)
        notes += [str(part.report) for part in parts]
    if options.train_on_held_out or data_rules < DATA_RULES:
        seen = SeenTheorems()
    else:
        train = _without_held_out(train, held_out, sources, notes)
    if held_out is None:
        by_prompt, train = data_rules < DATA_RULES, train.remove_columns(MARK)
        train, held_out = split_by_theorem(train, options.eval_fraction, seed, seen=seen, group_by_prompt=by_prompt)
        notes.append(f"Held out by theorem: {len(held_out):,} examples.")
    elif known := sum(are_seen := [name in seen for name in theorem_names(held_out)]):
        notes.append(f"Left out of evaluation: {known:,} examples of theorems that the model has been trained on.")
        held_out = select_rows(held_out, np.flatnonzero(np.logical_not(are_seen)))
    if PROOFS_SHOWN in whole.column_names and not withheld:
        # Only now is it known which theorems are not trained on. Their steps must not come in as context.
        untrained = {*theorem_names(whole), *theorem_names(held_out)}.union(*map(held_out_beside, sources))
        untrained -= {*theorem_names(train), ""}
        if shows_proofs_of(whole, untrained).any():
            return load_corpus(options, tokenizer, seed, seen, data_rules, untrained, prepare)
    train, held_out = (
        sample_rows(train, options.max_train_samples, seed),
        sample_rows(held_out, options.max_eval_samples, seed),
    )
    prompt_format = _format_seen(reports, options.prompt_format)
    if prompt_format is None:
        notes.append(
            "No one prompt format writes these prompts, so the model is saved without one, and a search will ask for "
            "it. To save one, give their template as --prompt_format."
        )
    elif prompt_format != options.prompt_format:
        notes.append(f"The model is saved with the prompt format that the data is in: {prompt_format!r}.")
    names = map(_public_name, sources)
    lengths = train.select_columns("length").with_format("numpy")[:]["length"]
    description = f"{', '.join(map(as_code, names))}, {len(train):,} examples"
    shortened = sum(report.truncated for report in reports)
    return Corpus(train, held_out if len(held_out) else None, lengths, notes, description, shortened, prompt_format)


def _without_held_out(train: Any, evaluation: Any, sources: list[str], notes: list[str]) -> Any:
    """A theorem that one source holds out is left out of all."""
    marks = column_of(train, MARK)
    names = set(itertools.compress(theorem_names(train), marks)).union(*map(held_out_beside, sources))
    is_left_out = np.logical_or(marks, rows_shared_with(train, evaluation, names))
    counted = f"{is_left_out.sum():,} examples of held-out, benchmark or evaluation theorems"
    if is_left_out.all():
        raise HierPeftError(
            f"Nothing is left to train on: {', '.join(map(_public_name, sources))} has only {counted}. Give other "
            "data, or pass --train_on_held_out. `prove` will then not score the model on those theorems."
        )
    if is_left_out.any():
        notes.append(f"Left out of training: {counted}. --train_on_held_out keeps them.")
    return select_rows(train, np.flatnonzero(~is_left_out))


def fit_tagger(
    corpus: Corpus, tokenizer: Any, hierarchy: HierarchyConfig, is_chosen: bool, seed: int
) -> HierarchyConfig:
    """The settings, with a tagger that suits the data unless the user chose one. Notes what the loss can act on."""
    sample = [row["input_ids"] for row in sample_rows(corpus.train, SAMPLE_SIZE, seed)]
    texts, name = list(map(TokenTagger(tokenizer).text, sample)), str(hierarchy.tagger)
    if likelier := next(filter(None, (likelier_tagger(text, name) for text in texts)), None):
        if is_chosen:
            warn(f"This data looks like {likelier}'s, but the tagger is {name}. Leave out --hierarchy_tagger.")
        else:
            corpus.notes.append(f"Changed hierarchy_tagger: {name} → {AUTO} (the data has states of {likelier}).")
            hierarchy = hierarchy.updated(tagger=AUTO)
    tag = TokenTagger(tokenizer, get_tagger(hierarchy.tagger, hierarchy.merge_levels, corpus.prompt_format))
    limited = sum(has_limited_pair(tag(token_ids)) for token_ids in sample)
    corpus.notes.append(f"The flow loss can act on {limited:,} of {len(sample):,} sampled training examples.")
    if limited < WEAK_SHARE * len(sample):
        used = narrowed(str(hierarchy.tagger), list(map(prover_of, texts)))
        corpus.notes.append(f"That is next to nothing. {advice_for(texts[0], used)}")
    return hierarchy


def _public_name(source: str) -> str:
    return source if is_hub_name(source) else Path(without_secrets(source)).name


def _joined(parts: list[Prepared]) -> Any:
    return parts[0].dataset if len(parts) == 1 else datasets.concatenate_datasets([part.dataset for part in parts])


def _columns_by_source(options: RecipeArguments, sources: list[str], eval_sources: list[str]) -> dict[str, Columns]:
    """Among sources of different layouts, a column that the user has named applies to those that have it."""
    named = parse_columns(options.columns)
    splits = dict.fromkeys(eval_sources, options.eval_split) | dict.fromkeys(sources, options.train_split)
    if len(splits) == 1 or not named:
        return dict.fromkeys(splits, named)
    found = {source: set(map(fold, first_columns(source, split))) for source, split in splits.items()}
    if missing := [name for name in named.values() if not any(fold(name) in own for own in found.values())]:
        raise HierPeftError(f"--columns names {missing[0]!r}, which the first row of no source has.")
    return {source: {role: name for role, name in named.items() if fold(name) in own} for source, own in found.items()}


def _format_seen(reports: list[Report], named: str) -> str | None:
    seen = {name for report in reports for name in report.prompt_formats}
    return named if named in seen else seen.pop() if len(seen) == 1 else None
