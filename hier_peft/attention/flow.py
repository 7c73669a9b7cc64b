"""The flow loss of a model, for any training loop."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack
from weakref import WeakSet

import torch
from torch import nn
from transformers import PreTrainedTokenizerBase

from hier_peft.attention.batch import find_examples, find_levels
from hier_peft.attention.checks import check_causal, check_depth, check_trainable
from hier_peft.attention.layers import AttentionLayer, count_virtual_tokens, find_layers, input_device, model_name
from hier_peft.attention.patching import MethodPatch
from hier_peft.attention.recording import Recording
from hier_peft.common.config import HierarchyConfig, HierarchySettings
from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.taggers.registry import get_tagger
from hier_peft.taggers.tokens import TokenTagger

DATA_PARALLEL = (
    "The flow loss cannot follow nn.DataParallel, which a script started with plain `python` gets on several "
    "GPUs. Start one process a GPU with `torchrun --nproc_per_node {gpus} your_script.py`, or use one GPU with "
    "`CUDA_VISIBLE_DEVICES=0 python your_script.py`."
)

_told_of_fallback: WeakSet[nn.Module] = WeakSet()


class Flow:
    """The flow loss of one batch, before λ. Its tensors are there once the `record` block has ended."""

    def __init__(self, examples_in_row: list[int], limited_examples: int, exposure: float) -> None:
        self.examples_in_row = examples_in_row
        self.examples = sum(examples_in_row)
        self.limited_examples = limited_examples
        """How many examples have a limited pair, and so give the loss something to act on."""
        self.exposure = exposure
        """The sum over the examples of the flow in one layer whose attention is spread evenly."""
        self._per_example: torch.Tensor | None = None

    @property
    def per_example(self) -> torch.Tensor:
        """Each example's flow, row by row."""
        if self._per_example is None:
            raise HierPeftError("The flow loss is known only after the `with ….record(batch)` block has ended.")
        return self._per_example

    @property
    def total(self) -> torch.Tensor:
        """The sum over the examples: divide it by the number of examples in the whole optimizer step."""
        return self.per_example.sum()

    @property
    def mean(self) -> torch.Tensor:
        return self.total / max(self.examples, 1)


class FlowLoss:
    """Measures the flow loss while the model runs its ordinary forward pass, for a training loop of your own.

    Outside `record`, the model computes what it always did.

    Args:
        model: A causal language model, with or without an adapter.
        tokenizer: Its tokenizer. It may be None if every batch has its own `hierarchy_levels`.
        config: The settings. The weight among them is yours to apply.
        settings: Fields of `HierarchyConfig`, which override `config`.

    Example:
        >>> flow_loss = FlowLoss(model, tokenizer)
        >>> with flow_loss.record(batch) as flow:
        ...     lm_loss = model(**batch).loss
        >>> (lm_loss + 0.1 * flow.mean).backward()
    """

    def __init__(
        self,
        model: nn.Module,
        tokenizer: PreTrainedTokenizerBase | None = None,
        config: HierarchyConfig | None = None,
        **settings: Unpack[HierarchySettings],
    ) -> None:
        if isinstance(model, nn.DataParallel):
            raise HierPeftError(DATA_PARALLEL.format(gpus=max(len(model.device_ids), 2)))
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module  # The wrapper would wait for the backward pass of our probes.
        self.model, self.tokenizer = model, tokenizer
        self.config = (config or HierarchyConfig()).updated(**settings)
        tagger = get_tagger(self.config.tagger, self.config.merge_levels, self.config.prompt_format)
        self._tag = None if tokenizer is None else TokenTagger(tokenizer, tagger)

        self.layers = find_layers(model)
        check_depth(model, self.layers, self.config.num_layers)
        self._alphas = dict(zip(self.layers, self.config.layer_weights(), strict=False))
        check_causal(model, list(self._alphas))
        if not self.layers[0].uses_interface and model not in _told_of_fallback:
            _told_of_fallback.add(model)
            warn(
                f"{model_name(model)} does not use transformers' attention interface, so the flow loss reads "
                "its softmax or repeats its SDPA call. The result is exact, but no tokens are skipped, and memory "
                "stays quadratic in the length where the model's own attention is."
            )

        self._is_trainable = self._keeps_packed_apart = self._is_busy = False
        self._in_forward: Recording | None = None
        self._in_backward: Recording | None = None
        self._patches = [MethodPatch(layer.module, "forward", partial(self._forward, layer)) for layer in self._alphas]

    def check_trainable(self) -> None:
        """Raise unless some trainable parameter moves the regularized attention. `record` does this once."""
        if not self._is_trainable:
            check_trainable(self.model, list(self._alphas))
            self._is_trainable = True

    @contextmanager
    def record(self, batch: Mapping[str, Any], with_grad: bool = True) -> Iterator[Flow]:
        """Measure the forward pass on `batch` that runs inside the block.

        With `with_grad=False` the flow is only observed, and the model's numbers stay the same to the last bit. A
        further pass without gradients, such as a reference model's, is neither measured nor slowed.
        """
        if not self._patches:
            raise HierPeftError("This FlowLoss has been removed from its model. Make a new one.")
        with_grad = with_grad and torch.is_grad_enabled()
        if with_grad:
            self.check_trainable()
        examples = find_examples(batch, self.tokenizer)
        levels = find_levels(batch, examples, self._tag)
        token_ids = batch.get("input_ids")
        device = input_device(self.model) if token_ids is None else token_ids.device
        recording = Recording(levels, examples, self._alphas, device, count_virtual_tokens(self.model), with_grad)
        flow = Flow(recording.examples_in_row, recording.limited_examples, recording.exposure)
        self._in_forward, self._is_busy = recording, True
        try:
            yield flow
        finally:
            self._in_forward = None
            self._expect_backward(None)
        flow._per_example = recording.finish(self._expect_backward)
        if recording.tests_packing and not self._keeps_packed_apart:
            recording.refuse_leaks()
            self._keeps_packed_apart = True
        self._expect_backward(recording if with_grad else None)

    def remove(self) -> None:
        """Restore the model."""
        for patch in reversed(self._patches):
            patch.undo()
        self._patches = []
        self._expect_backward(None)

    def _expect_backward(self, recording: Recording | None) -> None:
        self._in_backward, self._is_busy = recording, recording is not None

    def _forward(self, layer: AttentionLayer, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # This test alone is visible to torch.compile, so generation still compiles into one graph.
        if not self._is_busy:
            return forward(*args, **kwargs)
        return self._measured_forward(layer, forward, args, kwargs)

    # What is measured changes shape with every batch, which would mean a compilation for each.
    @torch.compiler.disable
    def _measured_forward(self, layer: AttentionLayer, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        recording, receive = self._in_forward, Recording.receive
        if recording is None:
            if torch._C._current_graph_task_id() == -1:
                self._expect_backward(None)  # Somebody else's forward pass, and so the next backward pass is too.
            recording, receive = self._in_backward, Recording.receive_again
        if recording is None or recording.request is None or (_is_under_no_grad() and recording.skips_no_grad(layer)):
            return forward(*args, **kwargs)
        with layer.measuring(recording.request, recording.with_grad, partial(receive, recording, layer)):
            return forward(*args, **kwargs)


def _is_under_no_grad() -> bool:
    """True in a side pass, such as one for metrics, and false in the graphless pass of reentrant checkpointing."""
    # An autograd function turns forward-mode gradients off as well; `no_grad` does not.
    return torch.is_inference_mode_enabled() or (not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled())
