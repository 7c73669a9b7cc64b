"""Find a model's attention layers by running it once, and measure inside them. No code here knows any one model."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule

from hier_peft.attention.intercept import TorchCalls, interface_calls
from hier_peft.attention.mass import AttentionCall, attend_and_measure, mass_from_probabilities
from hier_peft.attention.patching import MethodPatch
from hier_peft.attention.request import MassRequest
from hier_peft.common.errors import HierPeftError

# A prime length, so that no other softmax, such as a router's, has the shape of attention.
PROBE_SHAPE = (2, 13)


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    """A module that attends. If it does so several times in one call, the mean counts."""

    module: nn.Module
    uses_interface: bool

    def measuring(
        self, request: MassRequest, with_grad: bool, receive: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    ) -> AbstractContextManager[Any]:
        """While the module runs in this block, `receive(mass, output)` sees each attention and returns its output."""

        def handle_call(call: AttentionCall) -> tuple[Any, ...]:
            if call.module is not self.module:
                return call.run()
            rows, queries, keys = len(call.query), call.query.shape[-2], call.key.shape[-2]
            if call.query.ndim != 4 or not request.fits(rows, queries, keys):
                raise HierPeftError(
                    f"{type(self.module).__name__} attends from {rows}×{queries} queries to {keys} keys for a batch "
                    f"of {request.rows}×{request.length} tokens. The flow loss needs one query and one key a "
                    "token, so it cannot serve compressed keys, a filled cache or a split sequence."
                )
            (output, *rest), mass = attend_and_measure(call, request, with_grad)
            return (receive(mass, output), *rest)

        def handle_softmax(probabilities: torch.Tensor) -> torch.Tensor:
            queries, keys = probabilities.shape[-2:]
            if len(probabilities) % request.rows or not request.fits(request.rows, queries, keys):
                return probabilities
            with torch.set_grad_enabled(with_grad and torch.is_grad_enabled()):
                mass = mass_from_probabilities(probabilities.reshape(request.rows, -1, queries, keys), request)
            return receive(mass, probabilities)

        if self.uses_interface:
            return interface_calls(handle_call)
        return TorchCalls(self.module, handle_call, handle_softmax)


@contextmanager
def measuring(layers: list[AttentionLayer], request: MassRequest) -> Iterator[dict[AttentionLayer, list[torch.Tensor]]]:
    """Collects, for one forward pass in the block, the [N, H, C] mass of each attention in each of these layers."""
    seen: dict[AttentionLayer, list[torch.Tensor]] = {}

    def receive(layer: AttentionLayer, mass: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        seen[layer].append(mass)
        return output

    def measured(layer: AttentionLayer, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if layer in seen:
            raise HierPeftError(
                f"The same {type(layer.module).__name__} runs at several depths, so that layer has no one α. "
                "Lower num_layers until only layers before the loop are regularized, if there are any."
            )
        seen[layer] = []
        with layer.measuring(request, True, partial(receive, layer)):
            return forward(*args, **kwargs)

    with ExitStack() as patches:
        for layer in layers:
            patches.callback(MethodPatch(layer.module, "forward", partial(measured, layer)).undo)
        yield seen


def find_layers(model: nn.Module) -> list[AttentionLayer]:
    """The model's attention layers, in the order in which they first run."""
    modules: dict[nn.Module, None] = {}

    def note_call(call: AttentionCall) -> tuple[Any, ...]:
        # Some models also attend over depth or over patches, which have no levels.
        if call.query.shape[-2] in _probe_lengths(model):
            modules[call.module] = None
        return call.run()

    with torch.no_grad(), interface_calls(note_call):
        run_probe(model)
    if modules:
        return [AttentionLayer(module, uses_interface=True) for module in modules]
    return [AttentionLayer(module, uses_interface=False) for module in _modules_that_attend_by_hand(model)]


def _modules_that_attend_by_hand(model: nn.Module) -> list[nn.Module]:
    modules: dict[nn.Module, None] = {}
    lengths = _probe_lengths(model)
    running = [model]

    def note_call(call: AttentionCall) -> tuple[Any, ...]:
        modules[running[-1]] = None
        return call.run()

    def note_softmax(result: torch.Tensor) -> torch.Tensor:
        if result.shape[-1] in lengths and result.shape[-2] in lengths:
            modules[running[-1]] = None
        return result

    def leave(*_: Any) -> None:
        running.pop()

    with ExitStack() as stack, torch.no_grad():
        for module in model.modules():
            if not isinstance(module, nn.Softmax):
                stack.enter_context(module.register_forward_pre_hook(lambda entered, _: running.append(entered)))
                stack.enter_context(module.register_forward_hook(leave))
        with TorchCalls(model, note_call, note_softmax):
            run_probe(model)
    return list(modules)


def _probe_lengths(model: nn.Module) -> tuple[int, int]:
    return PROBE_SHAPE[1], PROBE_SHAPE[1] + count_virtual_tokens(model)


def run_probe(model: nn.Module) -> None:
    """Run the model on a few tokens, leaving its mode and the random state as they were."""
    rows, length = PROBE_SHAPE
    device = input_device(model)
    token_ids = (torch.arange(rows * length, device=device) % 7 + 3).view(rows, length)
    devices = [device] if device.type == "cuda" else []
    try:
        with evaluating(model), torch.random.fork_rng(devices), torch.compiler.set_stance("force_eager"):
            model(input_ids=token_ids, attention_mask=torch.ones_like(token_ids))
    except HierPeftError:
        raise
    except Exception as error:
        raise HierPeftError(
            f"The flow loss needs a decoder that runs on token ids alone, and {model_name(model)} "
            f"raised {type(error).__name__}: {error}"
        ) from error
    # FSDP leaves weights gathered until a backward pass, and an optimizer made now would train those copies.
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    for module, _ in modes:
        # On some CPUs, bitsandbytes would repack its weights for good, into a format that passes no gradients.
        if getattr(module, "support_avx512bf16_for_cpu", False):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
    try:
        yield
    finally:
        # `train` may do more than set the flag, and parts of a model may be in different modes.
        model.train(modes[0][1])
        for module, training in modes:
            module.training = training


def base_of(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(base_of(model).forward).parameters


def last_logits_option(model: Any, count: int) -> dict[str, int]:
    """The argument that spares a forward pass all logits but the last `count`, if the model takes it."""
    return {"logits_to_keep": count} if takes(model, "logits_to_keep") else {}


def input_device(model: nn.Module) -> torch.device:
    devices = (parameter.device for parameter in model.parameters())
    # Offloaded weights are on the meta device, and accelerate's hooks then move the input.
    return next((device for device in devices if device.type != "meta"), torch.device("cpu"))


def count_virtual_tokens(model: nn.Module) -> int:
    """How many tokens prefix or prompt tuning puts before each row."""
    configs = (getattr(module, "active_peft_config", None) for module in (model, *model.children()))
    return next((getattr(config, "num_virtual_tokens", 0) or 0 for config in configs if config is not None), 0)


def model_name(model: Any) -> str:
    return type(base_of(model)).__name__
