"""One saved model, or two side by side, to the dictionary that `hier-peft analyze --json` prints."""

from pathlib import Path
from typing import Any

from peft import PeftModel

from hier_peft.analysis.predictions import measure_predictions
from hier_peft.analysis.statistics import LEVEL_NAMES, measure_attention
from hier_peft.config import HierarchyConfig
from hier_peft.models.history import training_curves
from hier_peft.models.loading import Prover
from hier_peft.taggers import TokenTagger, get_tagger, has_limited_pair
from hier_peft.terminal import tracked

FORMAT_VERSION = 1


def analyze(name: str, prover: Prover, dataset: Any, config: HierarchyConfig) -> dict[str, Any]:
    """`dataset` has the columns `input_ids`, `theorem` and, for the LM loss, `labels`, from the prover's tokenizer."""
    tagger = get_tagger(config.tagger, config.merge_levels)
    tag = TokenTagger(prover.tokenizer, tagger)
    examples = [(token_ids, tag(token_ids)) for token_ids in dataset["input_ids"]]
    statistics = measure_attention(prover.model, tracked(examples, "Measuring attention", len(examples)), config)
    predictions: dict[str, Any] = dict.fromkeys(("lm_loss", "accuracy", "token_accuracy"))
    if "labels" in dataset[0]:
        predictions = measure_predictions(prover.model, tracked(dataset, "Measuring the LM loss", len(dataset)))

    limited = [index for index, (_, levels) in enumerate(examples) if has_limited_pair(levels)]
    # To show: a short one, on which the loss can act if there is any.
    by_length = sorted(limited or range(len(examples)), key=lambda index: len(examples[index][0]))
    shown = by_length[len(by_length) // 4]
    text = prover.tokenizer.decode(examples[shown][0], clean_up_tokenization_spaces=False)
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
