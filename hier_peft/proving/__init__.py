"""Proof search against real Lean. The exports are what a source of tactics of your own needs."""

from hier_peft.proving.tactics.request import Candidate, Request
from hier_peft.proving.tactics.source import Generator

__all__ = ["Candidate", "Generator", "Request"]
