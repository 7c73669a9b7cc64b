"""The losses that a card gives: of the weights that are saved, and each labelled with what it covers."""

from typing import Any

_LAST_LOG = {"lm_loss": "LM loss", "flow_loss": "Flow loss", "hierarchy_weight": "λ"}
_MEANS = {
    "train_lm_loss": "LM loss, mean over {}",
    "train_flow_loss": "Flow loss, mean over {}",
    "train_limited_example_share": "Share of examples with a limited pair, over {}",
}
_EVALUATION = {"eval_loss": "LM loss", "eval_flow_loss": "Flow loss"}


def step_of_saved_weights(trainer: Any) -> int:
    """The last step, unless the run has ended and gone back to its best checkpoint."""
    state = trainer.state
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint and _end_of_run(state) is not None:
        return int(str(state.best_model_checkpoint).rpartition("-")[2])
    return state.global_step


def losses_of_saved_weights(trainer: Any, resumed_at: int, evaluates_on_seen: bool) -> dict[str, str]:
    step, history, end = step_of_saved_weights(trainer), trainer.state.log_history, _end_of_run(trainer.state)
    # Whatever is logged once the run has ended is about the weights that it left.
    entries = [entry for entry in history[:end] if entry["step"] <= step]
    entries += [] if end is None else [entry | {"step": step} for entry in history[end:]]
    logged = {key: (value, entry["step"]) for entry in entries for key, value in entry.items()}

    span = f"steps {resumed_at + 1:,} to {trainer.state.global_step:,}" if resumed_at else "training"
    labels = {key: f"{name}, last training log" for key, name in _LAST_LOG.items()}
    labels |= {key: label.format(span) for key, label in _MEANS.items()}
    for key in _EVALUATION.keys() & logged.keys():
        when = "last evaluation" if logged[key][1] == step else f"evaluation at step {logged[key][1]:,}"
        labels[key] = f"{_EVALUATION[key]}, {when}" + ", on theorems that were also trained on" * evaluates_on_seen
    return {labels[key]: f"{logged[key][0]:.4g}" for key in (*_LAST_LOG, *_MEANS, *_EVALUATION) if key in logged}


def _end_of_run(state: Any) -> int | None:
    return next((index for index, entry in enumerate(state.log_history) if "train_loss" in entry), None)
