"""A released import path, which was the only one to `Prover`."""

from hier_peft.models.loading import load_prover, merge_adapter
from hier_peft.models.prover import Prover

__all__ = ["Prover", "load_prover", "merge_adapter"]
