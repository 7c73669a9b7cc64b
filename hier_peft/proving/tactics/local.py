"""Tactics from a Hugging Face model in this process."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import digest
from hier_peft.data.prompts.formats import PROMPT_FORMATS, PromptFormat, get_prompt_format
from hier_peft.models.decoding.continuations import Rows, Tree
from hier_peft.models.decoding.decoders import BeamSearch, Decoder, Hypothesis, Sampling, decode
from hier_peft.models.decoding.prefix import Opening, Vocabulary
from hier_peft.models.decoding.prompted import PromptedModel
from hier_peft.models.history import last_evaluation
from hier_peft.models.loading import load_prover
from hier_peft.models.seen import seen_by
from hier_peft.proving.tactics.request import Candidate, PromptTooLongError, Request
from hier_peft.proving.tactics.settings import BEAM, DEFAULT_BATCH_SIZE
from hier_peft.proving.tactics.source import TacticSource

_FINGERPRINT_VALUES = 64
_MARK = "@@end@@"


class _Waiting(NamedTuple):
    request: Request
    answer: Future[list[Candidate]]
    since: float


class LocalGenerator(TacticSource):
    """Requests that arrive while the model is busy go through it together, up to `batch_size` candidates.

    No pass takes more. A larger request's samples are drawn a batch after another, and a wider beam takes several
    passes for each token. The model is put into evaluation mode.
    """

    format: PromptFormat

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        prompt_format: str | PromptFormat,
        batch_size: int = DEFAULT_BATCH_SIZE,
        location: str = "",
    ) -> None:
        if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
            raise HierPeftError("Prompt and prefix tuning are not supported in a search. LoRA and its kin are.")
        self.model, self.tokenizer, self.format = model.eval(), tokenizer, get_prompt_format(prompt_format, tokenizer)
        self.batch_size, self.location = max(batch_size, 1), location
        self.training: dict[str, Any] | None = None
        """What the model's folder says of its training, for reports."""
        self.seen_theorems = seen_by(model)
        self._prompted = PromptedModel(model, tokenizer, self.format)
        self._waiting: deque[_Waiting] = deque()
        self._turn = threading.Condition()
        self._is_busy = False

    @classmethod
    def load(
        cls,
        name_or_path: str | os.PathLike[str],
        prompt_format: str | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        **options: Any,
    ) -> Self:
        """An adapter or a model, from a folder or the hub. `options` are those of `load_prover`."""
        if torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
            options.setdefault("device_map", {"": int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()})
        prover = load_prover(name_or_path, prompt_format=prompt_format, **options)
        if prover.prompt_format is None:
            raise HierPeftError(
                f"{name_or_path} was saved without its prompt format. Name the one that it was trained on with "
                f"--prompt-format (prompt_format= in Python): {', '.join(PROMPT_FORMATS)}, or a template."
            )
        generator = cls(prover.model, prover.tokenizer, prover.prompt_format, batch_size, str(name_or_path))
        generator.training = {"trained_with": prover.trained_with, **last_evaluation(Path(name_or_path))}
        return generator

    def describe(self) -> dict[str, Any]:
        # Values from every tensor tell apart models that were saved under one name, at no cost for a large one.
        samples = [
            weight.detach().flatten()[:: max(weight.numel() // _FINGERPRINT_VALUES, 1)].tolist()
            for weight in self.model.parameters()
            if not weight.is_meta
        ]
        return {
            "kind": "model",
            "location": self.location,
            "weights": digest(samples),
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "prompt_format": self.format.name,
            "training": self.training,
        }

    def generate(self, request: Request) -> list[Candidate]:
        answer: Future[list[Candidate]] = Future()
        self._waiting.append(_Waiting(request, answer, time.monotonic()))
        while batch := self._next_batch(answer):
            try:
                start = time.monotonic()
                answers = self.generate_batch([waiting.request for waiting in batch])
                others_share = (time.monotonic() - start) * (1 - 1 / len(batch))
                for (asked, future, since), candidates in zip(batch, answers, strict=True):
                    asked.on_wait(start - since + others_share)
                    if candidates is None:
                        limit = self._prompted.max_length
                        future.set_exception(PromptTooLongError(f"The prompt does not fit {limit} tokens."))
                    else:
                        future.set_result(candidates)
            except BaseException as error:
                for _, future, _ in batch:
                    if not future.done():
                        future.set_exception(error)
                raise
            finally:
                with self._turn:
                    self._is_busy = False
                    self._turn.notify_all()
        return answer.result()

    def _next_batch(self, answer: Future[list[Candidate]]) -> list[_Waiting]:
        """Nothing once `answer` is there. Otherwise the model is this thread's, to run for the longest waiting."""
        with self._turn:
            self._turn.wait_for(lambda: answer.done() or not self._is_busy)
            if answer.done():
                return []
            self._is_busy = True
            batch = [self._waiting.popleft()]
            room = self.batch_size - batch[0][0].count
            while self.layout(batch[0][0]) is Tree and self._waiting and self._waiting[0][0].count <= room:
                batch.append(self._waiting.popleft())
                room -= batch[-1][0].count
            return batch

    def generate_batch(self, requests: Sequence[Request]) -> list[list[Candidate] | None]:
        """From one thread at a time. None stands for a prompt that is too long."""
        answers = []
        for request, hypotheses in zip(requests, self.decode(requests), strict=True):
            read = partial(Candidate.read, request.question(self.format))
            is_cut = partial(self._prompted.is_cut, request.settings.max_new_tokens)
            candidates = [
                read(self._prompted.text_of(tokens), total, len(tokens), is_cut(tokens)) for tokens, total in hypotheses
            ]
            answers.append(candidates if candidates or request.is_given_up else None)
        return answers

    def decode(self, requests: Sequence[Request]) -> list[list[Hypothesis]]:
        """Each request's candidates as token ids."""
        wanted = {index: one for index, one in enumerate(requests) if not one.is_given_up}
        openings = {index: self._opening(request) for index, request in wanted.items() if request.prefix}
        settled = {index: openings[index].settled if index in openings else () for index in wanted}
        prompts = {
            index: [*ids, *settled[index]]
            for index, request in wanted.items()
            if (ids := self._prompt_ids(request, len(settled[index])))
        }
        layout = Tree if all(self.layout(request) is Tree for request in requests) else Rows
        found: list[list[Hypothesis]] = [[] for _ in requests]
        for batch in self._batches({index: requests[index] for index in prompts}, layout):
            decoders = [decoder for _, decoder in batch]
            for index, decoder in batch:
                decoder.is_abandoned = requests[index].is_abandoned
                decoder.allowed_after = openings[index].allowed_after if index in openings else None
            try:
                decode(self.model, layout, [prompts[index] for index, _ in batch], decoders, self.batch_size)
            except torch.OutOfMemoryError as error:
                raise HierPeftError(f"The GPU ran out of memory. {self._memory_advice(decoders)}") from error
            for index, decoder in batch:
                found[index] += [one._replace(tokens=settled[index] + one.tokens) for one in decoder.finished()]
        return found

    def layout(self, request: Request) -> type[Tree | Rows]:
        return self._prompted.layout(request.settings.max_new_tokens)

    def _batches(self, requests: dict[int, Request], layout: type[Tree | Rows]) -> Iterator[list[tuple[int, Decoder]]]:
        """Decoders to run together, each with its request's index. Only a beam can be wider than `batch_size`."""
        batch: list[tuple[int, Decoder]] = []
        for index, request in requests.items():
            for decoder in self._decoders(request):
                if batch and (layout is Rows or sum(one.width for _, one in batch) + decoder.width > self.batch_size):
                    yield batch
                    batch = []
                batch.append((index, decoder))
        if batch:
            yield batch

    def _decoders(self, request: Request) -> list[Decoder]:
        settings, samples = request.settings, range(request.count)
        ending = self._prompted.ending(request.question(self.format), settings.max_new_tokens)
        if settings.decoding == BEAM:
            return [BeamSearch(request.count, ending)]
        return [
            Sampling(samples[at : at + self.batch_size], ending, request.seed, settings.temperature, settings.top_p)
            for at in samples[:: self.batch_size]
        ]

    def _memory_advice(self, decoders: list[Decoder]) -> str:
        at_once = min(sum(decoder.width for decoder in decoders), self.batch_size)
        if len(decoders) == 1 and isinstance(decoders[0], BeamSearch) and decoders[0].width > 1:
            passes = f" A --batch-size below {at_once} saves only on each pass." if at_once > 1 else ""
            return (
                f"A beam keeps the keys and values of all its {decoders[0].width} candidates: lower --samples.{passes}"
            )
        if at_once > 1:
            return f"It was decoding {at_once} candidates at once: set --batch-size below that."
        return "It was decoding a single candidate: lower --max-new-tokens, or use a smaller or quantized model."

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer)

    def _opening(self, request: Request) -> Opening:
        question = request.question(self.format)
        # A format may put something before the tactic, as DeepSeek-Prover's does its indentation.
        completion = question.format.completion(question.text, request.prefix + _MARK, self.tokenizer)
        return self._vocabulary.opening(completion.rpartition(_MARK)[0])

    def _prompt_ids(self, request: Request, reserved: int) -> list[int]:
        text = request.question(self.format).text
        return self._prompted.prompt_ids(text, request.context, request.settings.max_new_tokens, reserved)
