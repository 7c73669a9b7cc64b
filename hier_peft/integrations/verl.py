"""For verl: `compute_score` is Lean's verdict. Each process that calls it has one pool of Lean processes."""

import inspect
import threading
from collections.abc import Mapping
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import is_statement
from hier_peft.data.layouts import describe
from hier_peft.proving.checking.reward import LeanReward

DEFAULT_WORKERS = 2
"""verl starts eight reward workers unless told otherwise, so none may take a whole machine."""
_FOR_REWARD_MODELS = ("reward_router_address", "reward_model_tokenizer")
_rewards: dict[frozenset[tuple[str, Any]], LeanReward] = {}
_lock = threading.Lock()


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: Mapping[str, Any] | None = None, **settings: Any
) -> dict[str, Any]:
    """A `score` of 1.0 if the solution proves the row's statement, and else 0.0, with the `failure` and its `message`.

    The statement is `ground_truth`, unless that or `extra_info` is a record with a `formal_statement`. The `header`,
    the `prompt` as text and the `finish_reason` may stand in either record. `settings` are those of `LeanReward`.
    """
    row = {name: value for record in (extra_info, ground_truth) for name, value in _fields_of(record)}
    statement = row.get("formal_statement", ground_truth)
    if not isinstance(statement, str) or not ("formal_statement" in row or is_statement(statement)):
        raise HierPeftError(
            f"A row of {data_source!r} has no Lean theorem: its ground_truth is {describe(ground_truth)}, and its "
            "extra_info has no formal_statement. For a mix of tasks, call this function only for Lean's data sources."
        )
    columns = {name: [row.get(name)] for name in ("header", "finish_reason")}
    [verdict] = _reward_for(settings).verdicts([row.get("prompt")], solution_str, formal_statement=statement, **columns)
    assert verdict is not None
    score = float(verdict.proved)
    # verl makes an array of each key, and takes the mean of all that are not text.
    return {"score": score, "acc": score, "failure": verdict.failure or "", "message": verdict.message or ""}


def _fields_of(record: Any) -> list[tuple[str, str]]:
    """A table gives every record all keys, with null for those that it lacks."""
    items = record.items() if isinstance(record, Mapping) else ()
    return [(name, value) for name, value in items if isinstance(value, str) and value.strip()]


def _reward_for(given: Mapping[str, Any]) -> LeanReward:
    settings = {name: value for name, value in given.items() if name not in _FOR_REWARD_MODELS}
    settings.setdefault("workers", DEFAULT_WORKERS)
    known = inspect.signature(LeanReward).parameters
    if unknown := settings.keys() - known.keys():
        raise HierPeftError(f"Unknown setting {min(unknown)} in reward_kwargs. The settings are {', '.join(known)}.")
    with _lock:
        if (key := frozenset(settings.items())) not in _rewards:
            _rewards[key] = LeanReward(**settings)
        return _rewards[key]
