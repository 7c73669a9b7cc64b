"""Asking a server for the model that the user named. Some answer for any name with their base model."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hier_peft.proving.tactics.endpoint import Endpoint, Outcome, Unfinished
from hier_peft.proving.tactics.request import NoAnswerError, Request, ServerError

_STILL_STARTING = (408, 429, 500, 502, 503, 504)
_ANSWER_ANY_NAME = ("sglang", "llamacpp")


def name_to_send(endpoint: Endpoint, model: str, timeout: float, may_be_unlisted: bool = False) -> str:
    """The name under which the server answers with `model`. Without a list of its models, that is `model` itself.

    Hosted services take names that they do not list, and refuse the others themselves.
    """
    if (cards := _model_cards(endpoint, timeout)) is None:
        return model
    for name, card in cards.items():
        # SGLang lists an adapter by its own name, but applies it only when asked for BASE:ADAPTER.
        if card.get("owned_by") == "sglang" and card.get("parent") and model in (name, f"{card['parent']}:{name}"):
            return f"{card['parent']}:{name}"
    if model in cards or f"{model}:latest" in cards:
        return model
    if may_be_unlisted and not any(card.get("owned_by") in _ANSWER_ANY_NAME for card in cards.values()):
        return model
    raise ServerError(
        f"{endpoint.url} has no model {model!r}, only {endpoint.quote(', '.join(cards)) or 'an empty list'}. "
        "Name a listed one with --model, and the folder with its tokenizer and prompt format with --tokenizer."
    )


def _model_cards(endpoint: Endpoint, timeout: float) -> dict[str, dict[str, Any]] | None:
    reply = endpoint.send("models", None, timeout)
    if reply.status in _STILL_STARTING:
        raise endpoint.refusal(reply, "models")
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
    is_hosted: bool = False
    """Whether it may be a paid service. A reply that takes too long is then not asked for again."""
    _name_to_send: str | None = None

    def ask(self, route: str, body: dict[str, Any], read: Callable[[bytes], Outcome], request: Request) -> Outcome:
        """`read` may raise `TryAgain`."""
        last_start = time.monotonic()

        def attempt() -> Outcome:
            nonlocal last_start
            # A try that failed, and the pause after it, are the server's fault.
            request.on_wait(time.monotonic() - last_start)
            last_start = time.monotonic()
            name = self._name_to_send or name_to_send(self.endpoint, self.name, self.timeout, self.is_hosted)
            self._name_to_send = name
            try:
                reply = self.endpoint.send(route, {"model": name, **body}, self.timeout, lambda: request.is_given_up)
            except Unfinished:
                if self.is_hosted:
                    raise NoAnswerError(f"no reply came in {self.timeout:g} s. Raise --server-timeout") from None
                raise
            if reply.status >= 300:
                raise self.endpoint.refusal(reply, route)
            return read(reply.body)

        return self.endpoint.retrying(attempt, self.retries, self.first_pause, lambda: request.is_given_up)

    def retrying(self, attempt: Callable[[], Outcome]) -> Outcome:
        return self.endpoint.retrying(attempt, self.retries, self.first_pause)
