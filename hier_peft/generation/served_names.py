"""Whether a server has the model that the user named. Some answer for any name with their base model."""

import json
from typing import Any

from hier_peft.errors import HierPeftError
from hier_peft.generation.endpoint import Endpoint, TryAgain

_STILL_STARTING = (408, 429, 500, 502, 503, 504)


def name_to_send(endpoint: Endpoint, model: str, timeout: float) -> str:
    """The name under which the server answers with `model`. Without a list of its models, that is `model` itself."""
    if (cards := _model_cards(endpoint, timeout)) is None:
        return model
    for name, card in cards.items():
        # SGLang lists an adapter by its own name, but applies it only when asked for BASE:ADAPTER.
        if card.get("owned_by") == "sglang" and card.get("parent") and model in (name, f"{card['parent']}:{name}"):
            return f"{card['parent']}:{name}"
    if model in cards or f"{model}:latest" in cards:
        return model
    raise HierPeftError(
        f"{endpoint.url} has no model {model!r}, only {endpoint.quote(', '.join(cards)) or 'an empty list'}. "
        "Name a listed one with --model, and the folder with its tokenizer and prompt format with --tokenizer."
    )


def _model_cards(endpoint: Endpoint, timeout: float) -> dict[str, dict[str, Any]] | None:
    reply = endpoint.send("models", None, timeout)
    if reply.status in _STILL_STARTING:
        raise TryAgain(f"status {reply.status}, {endpoint.quote(reply.body.decode(errors='replace'))}", reply.pause)
    try:
        cards = json.loads(reply.body)["data"]
        return {str(name): card for card in cards for name in (card["id"], *(card.get("aliases") or ()))}
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
