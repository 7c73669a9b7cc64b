"""The losses that a card gives: of the weights that are saved, and each labelled with what it covers."""

from typing import Any

_REWARDS = {"reward": "Reward", "rewards/accuracies": "Share of pairs ranked rightly"}
"""As TRL logs them."""


def step_of_saved_weights(trainer: Any) -> int:
    """The last step, unless the run has ended and gone back to its best checkpoint."""
    state = trainer.state
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint and _end_of_run(state) is not None:
        return int(str(state.best_model_checkpoint).rpartition("-")[2])
    return state.global_step


def losses_of_saved_weights(trainer: Any, objective: str, resumed_at: int, evaluates_on_seen: bool) -> dict[str, str]:
    step, history, end = step_of_saved_weights(trainer), trainer.state.log_history, _end_of_run(trainer.state)
    # Whatever is logged once the run has ended is about the weights that it left.
    entries = [entry for entry in history[:end] if entry["step"] <= step]
    if end is not None:
        entries += [entry | {"step": step} for entry in history[end:]]
    logged = {key: (value, entry["step"]) for entry in entries for key, value in entry.items() if value is not None}

    span = f"steps {resumed_at + 1:,} to {trainer.state.global_step:,}" if resumed_at else "training"
    losses = {f"{objective.lower()}_loss": f"{objective} loss", "flow_loss": "Flow loss"}
    labels = {
        key: f"{name}, last training log" for key, name in (losses | _REWARDS | {"hierarchy_weight": "λ"}).items()
    }
    labels |= {f"train_{key}": f"{name}, mean over {span}" for key, name in losses.items()}
    labels["train_limited_example_share"] = f"Share of examples with a limited pair, over {span}"
    for key, name in {"loss": f"{objective} loss", "flow_loss": "Flow loss", **_REWARDS}.items():
        at = logged.get(f"eval_{key}", (None, step))[1]
        when = "last evaluation" if at == step else f"evaluation at step {at:,}"
        labels[f"eval_{key}"] = f"{name}, {when}"
        if evaluates_on_seen:
            labels[f"eval_{key}"] += ", on theorems that were also trained on"
    return {label: f"{logged[key][0]:.4g}" for key, label in labels.items() if key in logged}


def _end_of_run(state: Any) -> int | None:
    for index, entry in enumerate(state.log_history):
        # A run that was resumed from a finished one has that one's end in its history too.
        if "train_loss" in entry and entry["step"] == state.global_step:
            return index
    return None
