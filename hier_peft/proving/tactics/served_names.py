"""Asking a server for the model that the user named. Some answer for any name with their base model."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.proving.tactics.endpoint import Endpoint, Outcome, TryAgain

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


@dataclass
class ServedModel:
    """One model on a server, with the limits for a request to it."""

    endpoint: Endpoint
    name: str
    timeout: float
    retries: int
    first_pause: float = 1.0
    _name_to_send: str | None = None

    def ask(
        self, route: str, body: dict[str, Any], read: Callable[[bytes], Outcome], on_wait: Callable[[float], None]
    ) -> Outcome:
        """`read` may raise `TryAgain`."""
        last_start = time.monotonic()

        def attempt() -> Outcome:
            nonlocal last_start
            on_wait(time.monotonic() - last_start)  # A try that failed, and the pause after it, are the server's fault.
            last_start = time.monotonic()
            self._name_to_send = self._name_to_send or name_to_send(self.endpoint, self.name, self.timeout)
            reply = self.endpoint.send(route, {"model": self._name_to_send, **body}, self.timeout)
            if reply.status >= 300:
                raise self.endpoint.refusal(reply, route)
            return read(reply.body)

        return self.retrying(attempt)

    def retrying(self, attempt: Callable[[], Outcome]) -> Outcome:
        return self.endpoint.retrying(attempt, self.retries, self.first_pause)
