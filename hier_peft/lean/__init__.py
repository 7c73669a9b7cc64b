"""A real Lean process: extract training steps, run tactics, and check proofs. Imports no torch."""

from hier_peft.lean.client import Lean
from hier_peft.lean.results import Failure, NotATheoremError, ProofState, Proved, RestsOnSorryError, TheoremError
from hier_peft.lean.theorems import FileTheorem, Statement, read_held_out
from hier_peft.lean.toolchain.finding import LeanNotFoundError, MissingImportError, Toolchain, find_toolchain

__all__ = [
    "Failure",
    "FileTheorem",
    "Lean",
    "LeanNotFoundError",
    "MissingImportError",
    "NotATheoremError",
    "ProofState",
    "Proved",
    "RestsOnSorryError",
    "Statement",
    "TheoremError",
    "Toolchain",
    "find_toolchain",
    "read_held_out",
]
