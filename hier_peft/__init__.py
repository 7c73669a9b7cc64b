"""Teach a decoder's attention the structure of a proof state: `add_hierarchy_loss(trainer)`."""

from typing import TYPE_CHECKING

from hier_peft.common.lazy import lazy_exports

__version__ = "0.1.0"
USER_AGENT = f"hier_peft/{__version__}"

# Exports are lazy so that tagging imports no torch, and each job only what it needs.
if TYPE_CHECKING:
    from hier_peft.attention.flow import FlowLoss as FlowLoss
    from hier_peft.common.config import HierarchyConfig as HierarchyConfig
    from hier_peft.common.errors import HierarchyWarning as HierarchyWarning
    from hier_peft.common.errors import HierPeftError as HierPeftError
    from hier_peft.common.levels import Level as Level
    from hier_peft.common.levels import Span as Span
    from hier_peft.data.inspection import inspect_data as inspect_data
    from hier_peft.lean.extraction.job import extract as extract
    from hier_peft.models.loading import load_prover as load_prover
    from hier_peft.models.loading import merge_adapter as merge_adapter
    from hier_peft.models.prover import Prover as Prover
    from hier_peft.models.sharing import push_folder as push_folder
    from hier_peft.proving.agents.server import serve_mcp as serve_mcp
    from hier_peft.proving.checking.job import check as check
    from hier_peft.proving.checking.reward import LeanReward as LeanReward
    from hier_peft.proving.checking.verdict import Verdict as Verdict
    from hier_peft.proving.filling.job import fill as fill
    from hier_peft.proving.repairing.job import repair as repair
    from hier_peft.proving.runs.all_theorems import prove_all as prove_all
    from hier_peft.proving.runs.one_theorem import prove as prove
    from hier_peft.proving.serving.server import serve as serve
    from hier_peft.proving.serving.tactic import install_tactic as install_tactic
    from hier_peft.regularizer.callback import HierarchyRegularizer as HierarchyRegularizer
    from hier_peft.regularizer.callback import add_hierarchy_loss as add_hierarchy_loss
    from hier_peft.study.analysis.attention_job import analyze as analyze
    from hier_peft.study.analysis.comparison import compare as compare
    from hier_peft.study.analysis.source_table import compare_sources as compare_sources
    from hier_peft.study.job import run_study as run_study
    from hier_peft.taggers.registry import get_tagger as get_tagger
    from hier_peft.taggers.registry import register_tagger as register_tagger
    from hier_peft.taggers.tokens import token_levels as token_levels
    from hier_peft.training.job import train as train


__all__, __getattr__ = lazy_exports(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
