"""Catch the attention that a module computes, for as long as a `with` block lasts and in this thread only."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface

from hier_peft.attention.mass import AttentionCall

CallHandler = Callable[[AttentionCall], tuple[Any, ...]]

_thread = threading.local()
_lock = threading.Lock()
_users = 0
_get_interface = AttentionInterface.get_interface


@contextmanager
def interface_calls(handle: CallHandler) -> Iterator[None]:
    """Send calls through transformers' attention interface to `handle`.

    The implementation keeps its name, because masks are built, and model code branches, by that name.
    """
    global _users, _get_interface
    outer = getattr(_thread, "handle", None)
    _thread.handle = handle
    with _lock:
        if not _users:
            _get_interface = AttentionInterface.get_interface
            AttentionInterface.get_interface = _get_intercepted_interface  # type: ignore[method-assign]
        _users += 1
    try:
        yield
    finally:
        _thread.handle = outer
        with _lock:
            _users -= 1
            if not _users:
                AttentionInterface.get_interface = _get_interface  # type: ignore[method-assign]


def _get_intercepted_interface(self: AttentionInterface, attn_implementation: str, default: Callable) -> Callable:
    function = _get_interface(self, attn_implementation, default)
    handle = getattr(_thread, "handle", None)
    if handle is None:
        return function

    def intercepted(
        module: nn.Module, query: Any, key: Any, value: Any, attention_mask: Any = None, *args: Any, **options: Any
    ) -> tuple[Any, ...]:
        if args:
            options.update(zip(list(inspect.signature(function).parameters)[5:], args, strict=False))
        return handle(AttentionCall(function, module, query, key, value, attention_mask, options))

    return intercepted


class TorchCalls(TorchFunctionMode):
    """For models that bypass the interface: catches PyTorch's SDPA, and every softmax over a last dimension."""

    def __init__(
        self, module: nn.Module, handle_call: CallHandler, handle_softmax: Callable[[torch.Tensor], torch.Tensor]
    ) -> None:
        super().__init__()
        self._module, self._handle_call, self._handle_softmax = module, handle_call, handle_softmax

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.scaled_dot_product_attention:
            return self._handle_call(_sdpa_call(self._module, *args, **kwargs))[0].transpose(1, 2)
        result = function(*args, **kwargs)
        if function in (functional.softmax, torch.softmax, torch.Tensor.softmax) and result.ndim >= 3:
            dimension = args[1] if len(args) > 1 else kwargs.get("dim")
            if dimension in (-1, result.ndim - 1):
                return self._handle_softmax(result)
        return result


def _sdpa_call(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> AttentionCall:
    options = {**options, "dropout": dropout_p, "is_causal": is_causal}
    return AttentionCall(_sdpa_as_interface, module, query, key, value, attn_mask, options)


def _sdpa_as_interface(module: nn.Module, *tensors: Any, dropout: float, **options: Any) -> tuple[torch.Tensor]:
    return (functional.scaled_dot_product_attention(*tensors, dropout_p=dropout, **options).transpose(1, 2),)  # type: ignore[misc]
