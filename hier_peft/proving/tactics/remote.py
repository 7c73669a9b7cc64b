"""Tactics from a server with OpenAI's completions API, such as vLLM, SGLang or llama.cpp."""

import itertools
import json
import math
import re
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.questions import Question
from hier_peft.models.seen import SeenTheorems
from hier_peft.proving.tactics import ollama
from hier_peft.proving.tactics.endpoint import BadRequest, Endpoint, TryAgain
from hier_peft.proving.tactics.request import Candidate, Request, ServerError
from hier_peft.proving.tactics.served_names import ServedModel
from hier_peft.proving.tactics.settings import BEAM
from hier_peft.proving.tactics.source import TacticSource, Turns

# A server fills what a request leaves out from the model's generation_config.json, or from defaults of its own.
NEUTRAL_SAMPLING = {
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,  # llama.cpp's name for it
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
# What a request can do without, and at what loss. If a refusal names none, the first to go is the least missed.
_DISPENSABLE = {
    **dict.fromkeys(NEUTRAL_SAMPLING, "its own default holds"),
    "n": "each sample is asked for alone",
    "seed": "this run cannot be repeated exactly",
    "logprobs": "all tactics count as equally likely",
}
# How byte-level vocabularies spell a space and a line break.
_UNDECODED_SPACE = re.compile(r"[ĠĊ][ĠĊ!-~]")
_UNLIKELY = math.log(0.01)
_NEARLY_GREEDY = 0.5


class ServerGenerator(TacticSource):
    """A server that stays down stops the run, so that no theorem is recorded as unproved for that reason.

    If `prompt_format` has a tokenizer, prompts go as the token ids of training. Otherwise they go as text.
    """

    has_beam = False
    format: PromptFormat
    seen_theorems: SeenTheorems

    def __init__(
        self,
        url: str,
        model: str,
        prompt_format: PromptFormat,
        *,
        api_key: str | None = None,
        timeout: float = 300.0,
        retries: int = 4,
        first_pause: float = 1.0,
    ) -> None:
        self._endpoint = Endpoint(url, api_key)
        self.url = f"{self._endpoint.url}/completions"
        self.model, self.format = model, prompt_format
        self._served = ServedModel(self._endpoint, model, timeout, retries, first_pause)
        self.seen_theorems = SeenTheorems()
        self._turns = Turns()
        # What the server turns out to take.
        self._most_at_once: int | None = None
        self._refused: set[str] = set()
        self._is_ollama: bool | None = None
        self._sends_ids = prompt_format.tokenizer is not None

    def describe(self) -> dict[str, Any]:
        return {"kind": "server", "model": self.model, "prompt_format": self.format.name}

    def generate(self, request: Request) -> list[Candidate]:
        if request.settings.decoding == BEAM:
            raise HierPeftError("The completions API has no beam search. Use decoding 'sample' with a server.")
        with self._turns.answering(request):
            return self._sample(request)

    def _sample(self, request: Request) -> list[Candidate]:
        candidates = self._draw(request, [], request.count)
        if _are_copies(candidates, request):
            candidates = self._draw(request, candidates[:1], 1)
            outcome = "That did not help: check its seed and temperature." if _are_copies(candidates, request) else ""
            warn(f"The server's samples for one prompt were all equal, so each is asked for alone. {outcome}".strip())
        return candidates

    def _draw(self, request: Request, drawn: list[Candidate], at_once: int) -> list[Candidate]:
        question = request.question(self.format)
        if self._is_ollama is None:
            self._is_ollama = self._served.retrying(lambda: ollama.is_ollama(self._endpoint, self._served.timeout))
        # Some servers ignore `n`, and llama.cpp refuses more than it has slots.
        while missing := request.count - len(drawn):
            count = min(missing, at_once, self._most_at_once or missing)
            body = self._body(request, question) | {"n": count, "seed": request.seed + len(drawn)}
            body = {name: value for name, value in body.items() if name not in self._refused}
            try:
                drawn = drawn + self._complete(body, question, request)[: 1 if at_once == 1 else missing]
            except BadRequest as refusal:
                self._give_way(body, refusal)
        self._say_what_is_lacking()
        return drawn

    def _body(self, request: Request, question: Question) -> dict[str, Any]:
        settings, prompt = request.settings, question.format
        as_ids = self._sends_ids and not self._is_ollama
        return {
            "prompt": prompt.prompt_ids(question.text) if as_ids else prompt.prompt(question.text),
            "max_tokens": settings.max_new_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            **NEUTRAL_SAMPLING,
            "logprobs": 1,
            **({"stop": list(self.format.stop_strings)} if self.format.stop_strings else {}),
        }

    def _give_way(self, body: dict[str, Any], refusal: BadRequest) -> None:
        """Leave out of later requests what this one may have been refused for, or raise if nothing is left."""
        sent, count = [name for name in _DISPENSABLE if name in body], body.get("n", 1)
        words = re.findall(r"\w+", re.sub(r"\\.", " ", str(refusal)))
        # A server that names `n` may only want a smaller one.
        if named := [name for name in sent if name in words and (name != "n" or count == 1)]:
            self._do_without(named)
        elif count > 1:
            self._most_at_once = count // 2
        elif not isinstance(body["prompt"], str):
            self._sends_ids, self._most_at_once = False, None
            warn(f"Prompts go as text, which the server may tokenize otherwise than training did, because {refusal}")
        elif sent:
            self._do_without(sent)
        else:
            raise refusal

    def _do_without(self, names: list[str]) -> None:
        """The least missed of them, since a refusal may quote more than its cause."""
        self._refused.update([name for name in names if name in NEUTRAL_SAMPLING] or names[:1])
        self._most_at_once = 1 if "n" in self._refused else None

    def _say_what_is_lacking(self) -> None:
        """Only once the server has answered, which shows that these were the cause."""
        for loss in dict.fromkeys(_DISPENSABLE[name] for name in _DISPENSABLE if name in self._refused):
            names = [name for name in _DISPENSABLE if name in self._refused and _DISPENSABLE[name] == loss]
            warn(f"The server does not take {', '.join(names)}, so {loss}.")
        if self._most_at_once and "n" not in self._refused:
            warn(f"The server refused a larger n, so it is asked for {self._most_at_once} at a time.")

    def _complete(self, body: dict[str, Any], question: Question, request: Request) -> list[Candidate]:
        route, body = (ollama.ROUTE, ollama.as_request(body)) if self._is_ollama else ("completions", body)
        return self._served.ask(route, body, lambda reply: self._candidates(reply, question), request)

    def _candidates(self, reply: bytes, question: Question) -> list[Candidate]:
        try:
            choices = ollama.choices_in(reply) if self._is_ollama else json.loads(reply)["choices"]
            candidates = [_candidate(choice, question, "logprobs" not in self._refused) for choice in choices]
        except (ValueError, LookupError, TypeError, AttributeError):
            candidates = []
        if not candidates:
            said = self._endpoint.quote(reply.decode(errors="replace"))
            raise TryAgain(f"the reply holds no completion: {said or 'empty'}")
        if broken := [reason for choice in choices if (reason := choice.get("finish_reason")) in ("abort", "error")]:
            raise TryAgain(f"the server broke a completion off ({broken[0]})")
        for text in (choice["text"] or "" for choice in choices):
            if " " not in text and _UNDECODED_SPACE.search(text) and not _UNDECODED_SPACE.search(question.text):
                raise ServerError(
                    f"{self.url} garbles spaces, as in {self._endpoint.quote(text)[:60]!r}: it has loaded a byte-level "
                    "tokenizer as another kind. Start it with a tokenizer that hier_peft has saved, such as that in an "
                    "adapter's folder, or with the result of hier_peft.data.load_tokenizer(NAME).save_pretrained(DIR)."
                )
        return candidates


def _candidate(choice: dict[str, Any], question: Question, asks_logprobs: bool) -> Candidate:
    text, is_cut = choice["text"] or "", choice.get("finish_reason") == "length"
    reported = choice.get("logprobs") or {}
    values = reported.get("token_logprobs") or [token["logprob"] for token in reported.get("content") or []]
    if question.ends_early:
        # What the model wrote after the first tactic must not count against it.
        tokens = reported.get("tokens") or [token.get("token", "") for token in reported.get("content") or []]
        texts = enumerate(itertools.accumulate(tokens))
        values = values[: next((count for count, so_far in texts if question.is_answered(so_far)), None)]
    values = [float(value) for value in values if value is not None]
    if values and math.isfinite(sum(values)):
        return Candidate.read(question, text, sum(values), len(values), is_cut)
    if text.strip() and asks_logprobs:
        warn("The server sends no log-probabilities, so all tactics count as equally likely.")
    return Candidate.read(question, text, -1.0, is_cut=is_cut)


def _are_copies(candidates: list[Candidate], request: Request) -> bool:
    """Whether all are equal though chance would hardly make them so, as when a server gives all of them one seed."""
    first, *others = candidates
    is_random = min(request.settings.temperature, request.settings.top_p) >= _NEARLY_GREEDY
    are_equal = all((other.text, other.code) == (first.text, first.code) for other in others)
    return is_random and are_equal and first.log_probability * len(others) < _UNLIKELY
