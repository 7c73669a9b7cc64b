"""Requests for the local generator, and a model that ends its answers."""

from types import SimpleNamespace

import torch

from hier_peft.proving import Request
from tests.tiny import make_steps

STATES = [step["state"] for step in make_steps(3)]


def ask(state=STATES[0], count=6, seed=0, decoding="sample", max_new_tokens=6, temperature=1.0, top_p=1.0):
    # Not `SearchSettings`, since the GPU tests run where there is no pydantic.
    settings = SimpleNamespace(decoding=decoding, max_new_tokens=max_new_tokens, temperature=temperature, top_p=top_p)
    return Request(state, count, seed, settings)


def that_ends(model):
    """A random model would hardly ever write the end token."""
    bonus = torch.zeros(model.config.vocab_size).index_fill_(0, torch.tensor([0]), 3.5)
    model.get_output_embeddings().register_forward_hook(lambda module, inputs, logits: logits + bonus)
    return model
