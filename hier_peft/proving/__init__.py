"""Proof search against real Lean. The generators and `compare_runs` are exported here too.

Only a local model brings in torch.
"""

from typing import TYPE_CHECKING

from hier_peft.lazy import lazy_exports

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


__all__, __getattr__ = lazy_exports(__name__, __file__)
