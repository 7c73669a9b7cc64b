"""Next-token logits for many continuations of a few prompts, with each prompt read once.

`generate` copies a prompt for each of its S candidates, so it reads the prompt S times, stores it S times and, in beam
search, reorders all the copies at every token. `Tree` keeps one sequence instead: the prompts, then every token ever
tried, in the order of trying. A mask lets each token see only its own ancestors, and `position_ids` gives it its true
place. Continuations then share all that they have in common, and dropping or forking one moves no keys.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from hier_peft.attention.layers import base_of, last_logits_option, takes
from hier_peft.errors import HierPeftError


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
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=base.config).layers)
    )


def _read_prompt(model: Any, prompt: list[int]) -> tuple[Tensor, Any]:
    ids = torch.tensor([prompt], device=model.device)
    output = model(input_ids=ids, use_cache=True, **last_logits_option(model, 1))
    if (cache := getattr(output, _cache_name(model), None)) is None:
        raise HierPeftError(f"{type(base_of(model)).__name__} keeps no key-value cache. Serve it, and use --server.")
    return output.logits[:, -1], cache


class Tree:
    """`logits` has a row for each open continuation. At first those are the prompts themselves."""

    def __init__(self, model: Any, prompts: list[list[int]]) -> None:
        self.model, self.cache_name = model, _cache_name(model)
        logits, caches = zip(*(_read_prompt(model, prompt) for prompt in prompts), strict=True)
        self.logits = torch.cat(logits)
        self.cache = caches[0]
        for cache in caches[1:]:
            for joined, layer in zip(self.cache.layers, cache.layers, strict=True):
                if layer.keys is not None:
                    joined.update(layer.keys, layer.values)
        self.lengths = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
        self.visible = torch.eye(len(prompts), dtype=torch.bool, device=model.device).repeat_interleave(self.lengths, 1)

    def extend(self, parents: list[int], tokens: list[int]) -> None:
        """Row i becomes the old row `parents[i]` followed by `tokens[i]`."""
        device, dtype = self.model.device, self.model.dtype
        positions = self.lengths[parents]
        itself = torch.eye(len(tokens), dtype=torch.bool, device=device)
        self.lengths, self.visible = positions + 1, torch.cat([self.visible[parents], itself], dim=1)
        mask = torch.zeros_like(self.visible, dtype=dtype).masked_fill_(~self.visible, torch.finfo(dtype).min)
        self.logits = self.model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=positions[None],
            attention_mask=mask[None, None],
            use_cache=True,
            **{self.cache_name: self.cache},
        ).logits[0]


class Rows:
    """`Tree` for any other model, and for one prompt: it is still read once, but its cache is copied for each row."""

    def __init__(self, model: Any, prompts: list[list[int]]) -> None:
        (prompt,) = prompts
        self.model, self.cache_name = model, _cache_name(model)
        self.logits, self.cache = _read_prompt(model, prompt)

    def extend(self, parents: list[int], tokens: list[int]) -> None:
        if parents != list(range(len(self.logits))):
            self.cache.reorder_cache(torch.tensor(parents, device=self.model.device))
        ids = torch.tensor(tokens, device=self.model.device)[:, None]
        self.logits = self.model(input_ids=ids, use_cache=True, **{self.cache_name: self.cache}).logits[:, -1]
