"""A chat model on a server with OpenAI's chat API. It answers a whole goal, and is shown why Lean rejects that."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hier_peft.data.prompts.conversation import code_in_reply, conversation
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.questions import Code
from hier_peft.proving.tactics.endpoint import BadRequest
from hier_peft.proving.tactics.request import Candidate, NoAnswerError, Request, Stage
from hier_peft.proving.tactics.served_names import ServedModel
from hier_peft.proving.tactics.source import TacticSource

CHAT = "chat"
CHAT_SECONDS = 1800.0
"""For a reply. A model that reasons may take many minutes."""
_NAMES_SENT = {"max_new_tokens": "max_tokens"}
_LIMIT_WITH_REASONING = "max_completion_tokens"
"""What OpenAI's reasoning models want in place of `max_tokens`."""


@dataclass
class Usage:
    """The tokens are as the server counts them."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatGenerator(TacticSource):
    """It sends no option but the user's own `sampling`, since hosted servers differ in those that they take."""

    needs_project = True
    stages = (Stage.WHOLE,)

    def __init__(self, served: ServedModel, rounds: int, sampling: Mapping[str, float]) -> None:
        self._served, self.rounds, self.usage = served, rounds, Usage()
        self._options = {_NAMES_SENT.get(name, name): value for name, value in sampling.items()}
        self._lock = threading.Lock()

    def describe(self) -> dict[str, Any]:
        return {"kind": CHAT, "model": self._served.name, "rounds": self.rounds}

    def generate(self, request: Request) -> list[Candidate]:
        situation = request.situation
        failures, hints = situation.failures, situation.facts.hints if situation.facts else ()
        if len(failures) >= self.rounds:
            return []
        context = request.context or ProofContext()
        messages = conversation(request.text, context, failures, request.prefix, situation.broken, hints)
        try:
            return [self._ask(messages, request)]
        except BadRequest as error:  # As from a filter of content.
            raise NoAnswerError(str(error).rstrip(".")) from None

    def _ask(self, messages: list[dict[str, str]], request: Request) -> Candidate:
        options = self._options
        try:
            return self._served.ask("chat/completions", {"messages": messages, **options}, self._answer, request)
        except BadRequest as refusal:
            if "max_tokens" not in options or _LIMIT_WITH_REASONING not in str(refusal):
                raise
        self._options = {_LIMIT_WITH_REASONING if name == "max_tokens" else name: one for name, one in options.items()}
        return self._ask(messages, request)

    def _answer(self, body: bytes) -> Candidate:
        try:
            reply = json.loads(body)
            content, usage = reply["choices"][0]["message"]["content"] or "", reply.get("usage") or {}
            tokens = [int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens")]
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise NoAnswerError(f"the reply holds no message: {self._quoted(body)}") from None
        with self._lock:
            self.usage.requests += 1
            self.usage.prompt_tokens += tokens[0]
            self.usage.completion_tokens += tokens[1]
        code, is_cut = code_in_reply(text), reply["choices"][0].get("finish_reason") == "length"
        if not text.strip() and not is_cut:
            raise NoAnswerError(f"the model has declined to answer: {self._quoted(body)}")
        return Candidate(code, 0.0, code=Code((code,)), source=CHAT, is_cut=is_cut)

    def _quoted(self, body: bytes) -> str:
        return self._served.endpoint.quote(body.decode(errors="replace")) or "it is empty"
