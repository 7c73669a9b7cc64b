"""`hier_peft.analyze`: one saved model, or two side by side."""

from pathlib import Path
from typing import Any

from peft import PeftModel

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.files import as_name
from hier_peft.common.settings import job
from hier_peft.common.terminal import note, tracked
from hier_peft.common.user_files.opening import open_source
from hier_peft.data import prepare_dataset
from hier_peft.data.splitting import sample_rows
from hier_peft.models.history import training_curves
from hier_peft.models.loading import load_prover
from hier_peft.models.prover import Prover
from hier_peft.study.analysis.findings import beside
from hier_peft.study.analysis.predictions import measure_predictions
from hier_peft.study.analysis.results import Analysis, ModelAnalysis
from hier_peft.study.analysis.settings import AnalyzeSettings
from hier_peft.study.analysis.statistics import LEVEL_NAMES, measure_attention
from hier_peft.taggers.registry import get_tagger
from hier_peft.taggers.tokens import TokenTagger, has_limited_pair

FORMAT_VERSION = 1


@job(AnalyzeSettings)
def analyze(settings: AnalyzeSettings) -> Analysis:
    """Measure a model's LM loss and where its attention goes, by level, layer and head.

    Returns:
        What `hier-peft analyze --json` prints, with `lm_loss`, `flow_loss` and a `verdict`.

    Example:
        >>> verdict = hier_peft.analyze("runs/mine", "steps.held_out.jsonl", baseline="runs/plain")["verdict"]
    """
    saved = ("prompt_format", "tagger", "num_layers", "schedule")
    given = {name: value for name in saved if (value := getattr(settings, name)) is not None}
    source, config, limit = open_source(settings.data, settings.split), None, settings.limit
    reading = settings.max_length, settings.split, settings.columns, settings.skip_bad_rows
    analyses: list[ModelAnalysis] = []
    for name in map(as_name, filter(None, (settings.model, settings.baseline))):
        prover = load_prover(name, trust_remote_code=settings.trust_remote_code)
        config = config or prover.config.updated(**given)  # The baseline is measured on the model's terms.
        prompt = config.prompt_format or "llmstep"
        dataset, notes = prepare_dataset(settings.data, prover.tokenizer, prompt, *reading)
        if not analyses:
            sampled = f"; measuring a random {limit:,} (--limit)" if len(dataset) > limit else ""
            note(notes, f"  prompt format: {prompt}{sampled}")
        analyses.append(analyze_prover(name, prover, sample_rows(dataset, limit, seed=0), config))
        del prover
    analysis = beside(analyses[0], analyses[1] if settings.baseline else None, source.name)
    if settings.draws:
        from hier_peft.study.analysis.report import draw_analysis

        draw_analysis(analysis, settings)
    return analysis


def tag_dataset(prover: Prover, dataset: Any, config: HierarchyConfig) -> tuple[TokenTagger, list[Any], list[int]]:
    """The tagger, each example's tokens with their levels, and the places of the examples that have a limited pair."""
    tag = TokenTagger(prover.tokenizer, get_tagger(config.tagger, config.merge_levels, prover.config.prompt_format))
    examples = [(token_ids, tag(token_ids)) for token_ids in dataset["input_ids"]]
    return tag, examples, [index for index, (_, levels) in enumerate(examples) if has_limited_pair(levels)]


def analyze_prover(name: str, prover: Prover, dataset: Any, config: HierarchyConfig) -> ModelAnalysis:
    """`dataset` is as `prepare_dataset` makes it with the prover's tokenizer."""
    tag, examples, limited = tag_dataset(prover, dataset, config)
    statistics = measure_attention(prover.model, tracked(examples, "Measuring attention", len(examples)), config)
    predictions = measure_predictions(prover.model, tracked(dataset, "Measuring the LM loss", len(dataset)))

    # To show: a short one, on which the loss can act if there is any.
    by_length = sorted(limited or range(len(examples)), key=lambda index: len(examples[index][0]))
    shown = by_length[len(by_length) // 4]
    text = tag.text(examples[shown][0])
    pieces = [[LEVEL_NAMES[span.level], text[span.start : span.end]] for span in tag.tagger.tag(text)]
    return {
        "format_version": FORMAT_VERSION,
        "model": name,
        "base_model": prover.model.config.name_or_path if isinstance(prover.model, PeftModel) else None,
        "levels": LEVEL_NAMES,
        "limited_examples": len(limited),
        "trained_with": prover.trained_with,
        **predictions,
        **statistics,
        "example": {"theorem": dataset[shown]["theorem"], "pieces": pieces},
        "training": training_curves(Path(name)),
    }
