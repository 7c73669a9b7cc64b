"""One saved model, or two side by side, to the dictionary that `hier-peft analyze --json` prints."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from hier_peft.analysis.statistics import LEVEL_NAMES, measure_attention
from hier_peft.config import HierarchyConfig
from hier_peft.errors import HierPeftError
from hier_peft.taggers import TokenTagger, get_tagger, has_limited_pair
from hier_peft.training.loading import Prover

FORMAT_VERSION = 1
CURVES = ("lm_loss", "flow_loss", "hierarchy_weight", "eval_loss", "eval_flow_loss")


def analyze(name: str, prover: Prover, dataset: Any, config: HierarchyConfig) -> dict[str, Any]:
    """`dataset` has the columns `input_ids` and `theorem`, made with the prover's tokenizer."""
    tagger = get_tagger(config.tagger, config.merge_levels)
    tag = TokenTagger(prover.tokenizer, tagger)
    examples = [(token_ids, tag(token_ids)) for token_ids in dataset["input_ids"]]
    statistics = measure_attention(prover.model, tqdm(examples, desc="Measuring attention", leave=False), config)

    limited = [index for index, (_, levels) in enumerate(examples) if has_limited_pair(levels)]
    # To show: a short one, on which the loss can act if there is any.
    by_length = sorted(limited or range(len(examples)), key=lambda index: len(examples[index][0]))
    shown = by_length[len(by_length) // 4]
    text = prover.tokenizer.decode(examples[shown][0], clean_up_tokenization_spaces=False)
    pieces = [[LEVEL_NAMES[span.level], text[span.start : span.end]] for span in tagger.tag(text)]
    return {
        "format_version": FORMAT_VERSION,
        "model": name,
        "levels": LEVEL_NAMES,
        "limited_examples": len(limited),
        **statistics,
        "example": {"theorem": dataset[shown]["theorem"], "pieces": pieces},
        "training": training_curves(Path(name)),
    }


def training_curves(folder: Path) -> dict[str, list[list[float]]]:
    """Pairs of step and value for each logged loss, if the folder has the Trainer's state."""
    path = folder / "trainer_state.json"
    if not path.is_file():
        return {}
    try:
        history = json.loads(path.read_bytes())["log_history"]
        curves = {key: [[entry["step"], entry[key]] for entry in history if key in entry] for key in CURVES}
        return {key: [pair for pair in pairs if np.isfinite(pair[1])] for key, pairs in curves.items() if pairs}
    except (ValueError, KeyError, TypeError) as error:
        raise HierPeftError(f"{path} is not a Trainer's state: {error!r}") from error
