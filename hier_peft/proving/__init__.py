"""Proof search against real Lean. The exports are what a source of tactics of your own needs."""

from hier_peft.proving.tactics.generator import Candidate, Generator, Request

__all__ = ["Candidate", "Generator", "Request"]
