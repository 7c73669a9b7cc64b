"""What a saved model's files say of how it was trained."""

import json
import math
from pathlib import Path

from hier_peft.common.errors import HierPeftError

CURVES = ("lm_loss", "flow_loss", "hierarchy_weight", "eval_loss", "eval_flow_loss")


def training_curves(folder: Path) -> dict[str, list[list[float]]]:
    """Pairs of step and value for each logged loss, if the folder has the Trainer's state."""
    path = folder / "trainer_state.json"
    if not path.is_file():
        return {}
    try:
        history = json.loads(path.read_bytes())["log_history"]
        curves = {key: [[entry["step"], entry[key]] for entry in history if key in entry] for key in CURVES}
        if curves["flow_loss"] and not curves["lm_loss"]:
            del curves["eval_loss"]  # It is that of DPO or GRPO.
        return {key: [pair for pair in pairs if math.isfinite(pair[1])] for key, pairs in curves.items() if pairs}
    except (ValueError, KeyError, TypeError) as error:
        raise HierPeftError(f"{path} is not a Trainer's state: {error!r}") from error


def last_evaluation(folder: Path) -> dict[str, float | None]:
    """The held-out losses with which training ended. They are None where the folder does not say."""
    try:
        curves = training_curves(folder)
    except HierPeftError:
        curves = {}  # They only describe a model, which works without them.
    keys = {"lm_loss": "eval_loss", "flow_loss": "eval_flow_loss"}
    return {name: curves[key][-1][1] if curves.get(key) else None for name, key in keys.items()}
