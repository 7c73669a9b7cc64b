"""A chat model on a server with OpenAI's chat API. It answers a whole goal, and is shown why Lean rejects that."""

import json
import threading
import time
from dataclasses import dataclass
from typing import Any

from hier_peft.generation.endpoint import Endpoint, TryAgain
from hier_peft.generation.generator import Candidate, Request
from hier_peft.generation.served_names import name_to_send
from hier_peft.generation.stages import Stage
from hier_peft.prompts.conversation import code_in_reply, conversation
from hier_peft.prompts.examples import ProofContext
from hier_peft.prompts.questions import Code

CHAT = "chat"


@dataclass
class Usage:
    """The tokens are as the server counts them."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatGenerator:
    """It sends nothing but the messages, since hosted servers differ in the options that they take."""

    uses_context = reports_waits = True
    stages = (Stage.WHOLE,)

    def __init__(
        self, endpoint: Endpoint, model: str, rounds: int, timeout: float, retries: int, first_pause: float = 1.0
    ) -> None:
        self._endpoint, self.model, self.rounds = endpoint, model, rounds
        self._timeout, self._retries, self._first_pause = timeout, retries, first_pause
        self.usage = Usage()
        self._served_name: str | None = None
        self._lock = threading.Lock()

    def describe(self) -> dict[str, Any]:
        return {"kind": CHAT, "model": self.model, "rounds": self.rounds}

    def generate(self, request: Request) -> list[Candidate]:
        if len(request.failures) >= self.rounds:
            return []
        messages = conversation(request.text, request.context or ProofContext(), request.failures, request.prefix)
        last_start = time.monotonic()

        def attempt() -> str:
            nonlocal last_start
            request.on_wait(time.monotonic() - last_start)  # A try that failed is the server's fault.
            last_start = time.monotonic()
            self._served_name = self._served_name or name_to_send(self._endpoint, self.model, self._timeout)
            body = {"model": self._served_name, "messages": messages}
            reply = self._endpoint.send("chat/completions", body, self._timeout)
            if reply.status >= 300:
                raise self._endpoint.refusal(reply, "chat/completions")
            return self._content(reply.body)

        code = code_in_reply(self._endpoint.retrying(attempt, self._retries, self._first_pause))
        return [Candidate(code, 0.0, code=Code((code,)), source=CHAT)]

    def _content(self, body: bytes) -> str:
        try:
            reply = json.loads(body)
            content, usage = reply["choices"][0]["message"]["content"] or "", reply.get("usage") or {}
            tokens = [int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens")]
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TryAgain(
                f"the reply holds no message: {self._endpoint.quote(body.decode(errors='replace'))}"
            ) from None
        with self._lock:
            self.usage.requests += 1
            self.usage.prompt_tokens += tokens[0]
            self.usage.completion_tokens += tokens[1]
        return text
