"""One trained model on held-out steps. A study runs this in a process of its own, which then frees the device."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.files import write_record
from hier_peft.common.terminal import as_command
from hier_peft.data import prepare_dataset
from hier_peft.data.splitting import sample_rows
from hier_peft.models.loading import load_prover
from hier_peft.models.prover import Prover
from hier_peft.study.analysis.attention_job import tag_dataset
from hier_peft.study.analysis.predictions import measure_predictions
from hier_peft.study.analysis.statistics import measure_attention

METRICS_NAME = "metrics.json"
PREDICTIONS = ("lm_loss", "accuracy", "token_accuracy")


def evaluate(prover: Prover, steps: Any, config: HierarchyConfig) -> dict[str, Any]:
    """`config` says what the levels are and which layers are constrained, whatever the model was trained with."""
    _, tagged, with_pair = tag_dataset(prover, steps, config)
    limited = [tagged[index] for index in with_pair]
    on_limited: Any = measure_predictions(prover.model, steps.select(with_pair)) if with_pair else {}
    # The other steps add tokens but no limited attention, so they need no second pass.
    attention = measure_attention(prover.model, limited or tagged[:1], config)
    by_layer = np.array(attention["limited_by_layer"]) * attention["tokens"] / sum(steps["length"])
    constrained, free = np.split(by_layer, [attention["constrained_layers"]])
    return {
        "steps": len(steps),
        "limited_steps": len(limited),
        **measure_predictions(prover.model, steps),
        **{f"{name}_with_pair": on_limited.get(name) for name in PREDICTIONS},
        "flow_loss": attention["flow_loss"] * len(limited) / len(steps),
        "limited_constrained": float(constrained.mean()),
        "limited_free": float(free.mean()) if len(free) else None,
        "limited_by_layer": by_layer.tolist(),
    }


def main(model: str, steps_file: str, output: str, settings_json: str) -> None:
    settings = json.loads(settings_json)
    prover = load_prover(model, trust_remote_code=settings["trust_remote_code"])
    assert prover.prompt_format is not None  # A recipe always saves it.
    steps, report = prepare_dataset(steps_file, prover.tokenizer, prover.prompt_format, settings["max_length"])
    print(report)
    metrics = evaluate(prover, sample_rows(steps, settings["steps"], seed=0), HierarchyConfig(**settings["levels"]))
    write_record(Path(output, METRICS_NAME), metrics)


if __name__ == "__main__":
    with as_command():
        main(*sys.argv[1:])
