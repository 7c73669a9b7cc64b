"""Proof search against real Lean, and the comparison of runs. Only a local model brings in torch."""

from typing import TYPE_CHECKING

from hier_peft.lazy import lazy_getattr

_EXPORTS = {
    "prove": "single",
    "compare_runs": "comparison",
    "Result": "results",
    "SearchSettings": "settings",
    "Candidate": "generator",
    "FixedTactics": "generator",
    "Generator": "generator",
    "Request": "generator",
    "LocalGenerator": "local",
    "ServerGenerator": "server",
}
__all__ = list(_EXPORTS)

if TYPE_CHECKING:
    from hier_peft.proving.comparison import compare_runs as compare_runs
    from hier_peft.proving.generator import Candidate as Candidate
    from hier_peft.proving.generator import FixedTactics as FixedTactics
    from hier_peft.proving.generator import Generator as Generator
    from hier_peft.proving.generator import Request as Request
    from hier_peft.proving.local import LocalGenerator as LocalGenerator
    from hier_peft.proving.results import Result as Result
    from hier_peft.proving.server import ServerGenerator as ServerGenerator
    from hier_peft.proving.settings import SearchSettings as SearchSettings
    from hier_peft.proving.single import prove as prove


__getattr__ = lazy_getattr(__name__, _EXPORTS)
