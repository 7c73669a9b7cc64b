"""Proof search against real Lean. The generators and `compare_runs` are exported here too.

Only a local model brings in torch.
"""

from typing import TYPE_CHECKING

from hier_peft.lazy import lazy_getattr

_EXPORTS = {
    "prove": "proving.single",
    "compare_runs": "analysis.comparison",
    "Result": "proving.results",
    "SearchSettings": "proving.settings",
    "Candidate": "generation.generator",
    "FixedTactics": "generation.generator",
    "Generator": "generation.generator",
    "Request": "generation.generator",
    "LocalGenerator": "generation.local",
    "ServerGenerator": "generation.server",
}
__all__ = list(_EXPORTS)

if TYPE_CHECKING:
    from hier_peft.analysis.comparison import compare_runs as compare_runs
    from hier_peft.generation.generator import Candidate as Candidate
    from hier_peft.generation.generator import FixedTactics as FixedTactics
    from hier_peft.generation.generator import Generator as Generator
    from hier_peft.generation.generator import Request as Request
    from hier_peft.generation.local import LocalGenerator as LocalGenerator
    from hier_peft.generation.server import ServerGenerator as ServerGenerator
    from hier_peft.proving.results import Result as Result
    from hier_peft.proving.settings import SearchSettings as SearchSettings
    from hier_peft.proving.single import prove as prove


__getattr__ = lazy_getattr(__name__, _EXPORTS)
