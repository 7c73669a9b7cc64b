"""Next-token logits for many continuations of a few prompts, with each prompt read once.

`generate` copies a prompt for each of its S candidates, so it reads the prompt S times, stores it S times and, in beam
search, reorders all the copies at every token. `Tree` keeps one sequence instead: the prompts, then every token ever
tried, in the order of trying. A mask lets each token see only its own ancestors, and `position_ids` gives it its true
place. Continuations then share all that they have in common, and dropping or forking one moves no keys.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from hier_peft.attention.kernels import without_cudnn
from hier_peft.attention.layers import base_of, count_virtual_tokens, last_logits_option, takes
from hier_peft.common.errors import HierPeftError


class Pass(NamedTuple):
    """What one pass of the model gave: the logits of these open continuations."""

    rows: Sequence[int]
    logits: Tensor


def _cache_name(model: Any) -> str:
    """transformers is renaming it."""
    return "cache" if takes(model, "cache") else "past_key_values"


def fits_tree(model: Any) -> bool:
    """Whether only the mask and `position_ids` say what precedes a token: no window, ALiBi or recurrent state."""
    base = base_of(model)
    return (
        getattr(base, "_supports_attention_backend", False)
        and base.config._attn_implementation in ("sdpa", "eager")
        and takes(model, "position_ids")
        and not count_virtual_tokens(model)
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=base.config).layers)
    )


def _run(model: Any, **inputs: Any) -> Any:
    # The keys grow with every token, so hardly any shape comes twice.
    with without_cudnn():
        return model(use_cache=True, **inputs)


def _read_prompt(model: Any, prompt: list[int]) -> tuple[Tensor, Any]:
    ids = torch.tensor([prompt], device=model.device)
    output = _run(model, input_ids=ids, **last_logits_option(model, 1))
    if (cache := getattr(output, _cache_name(model), None)) is None:
        raise HierPeftError(f"{type(base_of(model)).__name__} keeps no key-value cache. Serve it, and use --server.")
    return output.logits[:, -1], cache


class Tree:
    """Has a row for each open continuation. At first those are the prompts themselves, whose logits are `first`."""

    def __init__(self, model: Any, prompts: list[list[int]], batch_size: int) -> None:
        self.model, self.cache_name, self.batch_size = model, _cache_name(model), batch_size
        logits, caches = zip(*(_read_prompt(model, prompt) for prompt in prompts), strict=True)
        self.first = Pass(range(len(prompts)), torch.cat(logits))
        self.cache = caches[0]
        for cache in caches[1:]:
            for joined, layer in zip(self.cache.layers, cache.layers, strict=True):
                if layer.keys is not None:
                    joined.update(layer.keys, layer.values)
        self.lengths = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
        self.visible = torch.eye(len(prompts), dtype=torch.bool, device=model.device).repeat_interleave(self.lengths, 1)

    def extend(self, parents: list[int], tokens: list[int]) -> Iterator[Pass]:
        """Row i becomes the old row `parents[i]` followed by `tokens[i]`, in passes of at most `batch_size` rows."""
        device, dtype = self.model.device, self.model.dtype
        positions, old_keys = self.lengths[parents], self.visible.shape[1]
        itself = torch.eye(len(tokens), dtype=torch.bool, device=device)
        self.lengths, self.visible = positions + 1, torch.cat([self.visible[parents], itself], dim=1)
        for start in range(0, len(tokens), self.batch_size):
            end = min(start + self.batch_size, len(tokens))
            visible = self.visible[start:end, : old_keys + end]
            mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
            output = _run(
                self.model,
                input_ids=torch.tensor([tokens[start:end]], device=device),
                position_ids=positions[None, start:end],
                attention_mask=mask[None, None],
                **{self.cache_name: self.cache},
            )
            yield Pass(range(start, end), output.logits[0])


class Rows:
    """`Tree` for any other model, and for one prompt: it is still read once, but its cache is copied for each row.

    Each pass has a cache of its own. Not every kind of cache can be joined, so a row stays with its parent's.
    """

    def __init__(self, model: Any, prompts: list[list[int]], batch_size: int) -> None:
        (prompt,) = prompts
        # PEFT would put its virtual tokens before every input, and the cache has them after the first.
        self.model = base_of(model) if count_virtual_tokens(model) else model
        self.cache_name, self.batch_size = _cache_name(model), batch_size
        logits, cache = _read_prompt(model, prompt)
        self.first = Pass([0], logits)
        self.caches: list[tuple[list[int], Any]] = [([0], cache)]

    def extend(self, parents: list[int], tokens: list[int]) -> Iterator[Pass]:
        earlier, self.caches = self.caches, []
        # Those that shrink are popped first, and make room for those that grow.
        earlier.sort(key=lambda one: sum(map(parents.count, one[0])) - len(one[0]), reverse=True)
        while earlier:
            old_rows, old_cache = earlier.pop()
            places = {row: place for place, row in enumerate(old_rows)}
            children = [row for row, parent in enumerate(parents) if parent in places]
            while children:
                rows, children = children[: self.batch_size], children[self.batch_size :]
                cache = copy.deepcopy(old_cache) if children else old_cache
                if (order := [places[parents[row]] for row in rows]) != list(range(len(old_rows))):
                    cache.reorder_cache(torch.tensor(order, device=self.model.device))
                self.caches.append((rows, cache))
                ids = torch.tensor([[tokens[row]] for row in rows], device=self.model.device)
                yield Pass(rows, _run(self.model, input_ids=ids, **{self.cache_name: cache}).logits[:, -1])
