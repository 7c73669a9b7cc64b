"""A chat model on a server with OpenAI's chat API. It answers a whole goal, and is shown why Lean rejects that."""

import json
import threading
from dataclasses import dataclass
from typing import Any

from hier_peft.data.prompts.conversation import code_in_reply, conversation
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.questions import Code
from hier_peft.proving.tactics.endpoint import TryAgain
from hier_peft.proving.tactics.request import Candidate, Request, Stage
from hier_peft.proving.tactics.served_names import ServedModel
from hier_peft.proving.tactics.source import TacticSource

CHAT = "chat"


@dataclass
class Usage:
    """The tokens are as the server counts them."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatGenerator(TacticSource):
    """It sends nothing but the messages, since hosted servers differ in the options that they take."""

    needs_project = True
    stages = (Stage.WHOLE,)

    def __init__(self, served: ServedModel, rounds: int) -> None:
        self._served, self.rounds, self.usage = served, rounds, Usage()
        self._lock = threading.Lock()

    def describe(self) -> dict[str, Any]:
        return {"kind": CHAT, "model": self._served.name, "rounds": self.rounds}

    def generate(self, request: Request) -> list[Candidate]:
        failures = request.situation.failures
        if len(failures) >= self.rounds:
            return []
        context = request.context or ProofContext()
        messages = conversation(request.text, context, failures, request.prefix, request.situation.broken)
        return [self._served.ask("chat/completions", {"messages": messages}, self._answer, request.on_wait)]

    def _answer(self, body: bytes) -> Candidate:
        try:
            reply = json.loads(body)
            content, usage = reply["choices"][0]["message"]["content"] or "", reply.get("usage") or {}
            tokens = [int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens")]
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TryAgain(
                f"the reply holds no message: {self._served.endpoint.quote(body.decode(errors='replace'))}"
            ) from None
        with self._lock:
            self.usage.requests += 1
            self.usage.prompt_tokens += tokens[0]
            self.usage.completion_tokens += tokens[1]
        code, is_cut = code_in_reply(text), reply["choices"][0].get("finish_reason") == "length"
        return Candidate(code, 0.0, code=Code((code,)), source=CHAT, is_cut=is_cut)
