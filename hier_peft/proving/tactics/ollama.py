"""Ollama's completions route puts a prompt into the model's template once more. Its own route can be told not to."""

import json
from typing import Any

from hier_peft.proving.tactics.endpoint import Endpoint

ROUTE = "../api/generate"
_SAME_OPTIONS = (
    "temperature",
    "top_p",
    "min_p",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "seed",
    "stop",
)


def is_ollama(endpoint: Endpoint, timeout: float) -> bool:
    return endpoint.send("..", None, timeout).body == b"Ollama is running"


def as_request(body: dict[str, Any]) -> dict[str, Any]:
    """For one sample. It would otherwise cut a long prompt, or the start of a long reply, without a word."""
    options = {name: body[name] for name in _SAME_OPTIONS if name in body} | {
        "num_predict": body["max_tokens"],
        "top_k": 0,
    }
    switches = {"raw": True, "logprobs": "logprobs" in body, "stream": False, "truncate": False, "shift": False}
    return {"prompt": body["prompt"], "options": options, **switches}


def choices_in(reply: bytes) -> list[dict[str, Any]]:
    """As the completions route would give them."""
    said = json.loads(reply)
    logprobs = {"content": said.get("logprobs")}
    return [{"text": said["response"], "finish_reason": said.get("done_reason"), "logprobs": logprobs}]
