"""One saved model, or two side by side, to the dictionary that `hier-peft analyze --json` prints."""

from pathlib import Path
from typing import Any

from peft import PeftModel

from hier_peft.analysis.findings import beside
from hier_peft.analysis.predictions import measure_predictions
from hier_peft.analysis.report import Drawings
from hier_peft.analysis.statistics import LEVEL_NAMES, measure_attention
from hier_peft.config import HierarchyConfig
from hier_peft.data import prepare_dataset
from hier_peft.data.layouts import Columns
from hier_peft.data.splitting import sample_rows
from hier_peft.errors import require_counts
from hier_peft.files import PathLike, as_name
from hier_peft.models.history import training_curves
from hier_peft.models.loading import load_prover
from hier_peft.models.prover import Prover
from hier_peft.sources.opening import Data, open_source
from hier_peft.taggers.registry import get_tagger
from hier_peft.taggers.tokens import TokenTagger, has_limited_pair
from hier_peft.terminal import note, tracked

FORMAT_VERSION = 1


def analyze(
    model: PathLike,
    data: Data,
    *,
    baseline: PathLike | None = None,
    split: str | None = None,
    columns: Columns = None,
    skip_bad_rows: bool = False,
    limit: int = 500,
    max_length: int = 1024,
    prompt_format: str | None = None,
    tagger: str | None = None,
    num_layers: int | None = None,
    schedule: str | None = None,
    report: PathLike | None = None,
    plots: PathLike | None = None,
    plot_format: str = "png",
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """Measure a model's LM loss and where its attention goes, by level, layer and head.

    Args:
        model: An adapter's or a model's folder or hub name.
        data: Proof steps, in any layout that training takes.
        baseline: Another model, to measure on the same terms.
        split, columns, skip_bad_rows, max_length: How the data is read, as in `inspect_data`.
        limit: Measure a random sample of this many examples at most.
        prompt_format, tagger, num_layers, schedule: By default, those that `model` was saved with.
        report, plots, plot_format: Also write a page or figures, as in `compare`.
        trust_remote_code: Run code from the models' repositories.

    Returns:
        What `hier-peft analyze --json` prints, with `lm_loss`, `flow_loss` and a `verdict`.

    Example:
        >>> hier_peft.analyze("runs/mine", "steps.held_out.jsonl", baseline="runs/plain")["verdict"]
    """
    require_counts(limit=limit)
    drawings = Drawings(report, plots, plot_format)
    given = {"prompt_format": prompt_format, "tagger": tagger, "num_layers": num_layers, "schedule": schedule}
    source, config = open_source(data, split), None
    analyses: list[dict[str, Any]] = []
    for name in map(as_name, filter(None, (model, baseline))):
        prover = load_prover(name, trust_remote_code=trust_remote_code)
        # The baseline is measured on the model's terms.
        config = config or prover.config.updated(**{key: value for key, value in given.items() if value is not None})
        prompt = config.prompt_format or "llmstep"
        dataset, notes = prepare_dataset(data, prover.tokenizer, prompt, max_length, split, columns, skip_bad_rows)
        if not analyses:
            sampled = f"; measuring a random {limit:,} (--limit)" if len(dataset) > limit else ""
            note(notes, f"  prompt format: {prompt}{sampled}")
        analyses.append(analyze_prover(name, prover, sample_rows(dataset, limit, seed=0), config))
        del prover
    analysis = beside(analyses[0], analyses[1] if baseline else None, source.name)
    drawings.of_analysis(analysis)
    return analysis


def analyze_prover(name: str, prover: Prover, dataset: Any, config: HierarchyConfig) -> dict[str, Any]:
    """`dataset` is as `prepare_dataset` makes it with the prover's tokenizer."""
    tagger = get_tagger(config.tagger, config.merge_levels)
    tag = TokenTagger(prover.tokenizer, tagger)
    examples = [(token_ids, tag(token_ids)) for token_ids in dataset["input_ids"]]
    statistics = measure_attention(prover.model, tracked(examples, "Measuring attention", len(examples)), config)
    predictions = measure_predictions(prover.model, tracked(dataset, "Measuring the LM loss", len(dataset)))

    limited = [index for index, (_, levels) in enumerate(examples) if has_limited_pair(levels)]
    # To show: a short one, on which the loss can act if there is any.
    by_length = sorted(limited or range(len(examples)), key=lambda index: len(examples[index][0]))
    shown = by_length[len(by_length) // 4]
    text = tag.text(examples[shown][0])
    pieces = [[LEVEL_NAMES[span.level], text[span.start : span.end]] for span in tagger.tag(text)]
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
