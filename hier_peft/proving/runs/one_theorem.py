"""`hier_peft.prove`: one theorem, one call."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike
from hier_peft.common.lean_text.statements import declared_name
from hier_peft.common.settings import Option, Settings, job
from hier_peft.lean import FileTheorem, Statement, TheoremError, find_toolchain
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.index.withheld import Withheld
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.theorems import Theorem
from hier_peft.lean.toolchain.projects import project_around
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import Ending, Result
from hier_peft.proving.search.scheduler import prove_theorem
from hier_peft.proving.search.settings import Budget, SearchOptions
from hier_peft.proving.search.state import Search
from hier_peft.proving.tactics.choice import Model, SourceChoice
from hier_peft.proving.tactics.options import SourceOptions


@dataclass(frozen=True)
class _Statement(Settings):
    """A class of its own, so that this field comes before `model`."""

    statement: Annotated[
        str | Theorem, Option("A theorem up to its proof, as text; or a Statement or a FileTheorem.", str)
    ]


@dataclass(frozen=True)
class ProveSettings(SearchOptions, SourceOptions, _Statement):
    model: "Model | None" = None
    _: KW_ONLY
    header: Annotated[str, Option("For a theorem given as text: the imports and all else that precedes it.")] = ""
    project: Annotated[
        PathLike | None, Option("The Lake project that has the imports. Default: that of a theorem's file.", str)
    ] = None
    k: Budget = None


@job(ProveSettings)
def prove(settings: ProveSettings) -> Result:
    """Search for a proof of one theorem that Lean accepts.

    Returns:
        A result with `proved`, and either `proof` (its tactics) and `source` (a whole file), or a `message`.

    Example:
        >>> hier_peft.prove("theorem t (a b : Nat) : a + b = b + a", tactics=["simp", "omega"]).proof
        ['omega']
    """
    statement, header, project, tactics = settings.statement, settings.header, settings.project, settings.tactics
    if isinstance(statement, str):
        theorem: Theorem = Statement(declared_name(statement) or "statement", statement, header)
    elif isinstance(statement, Theorem) and not header:
        theorem = statement
    else:
        raise HierPeftError("statement is text, with its header; or a Statement or a FileTheorem, which has its own.")
    choice = SourceChoice(**(replace(settings, prompt_format=None) if tactics else settings).for_choice())
    chosen = settings.for_source(choice, settings.k)
    if project is None and isinstance(theorem, FileTheorem):
        project = project_around(Path(theorem.path))
    with LeanPool(find_toolchain(project), PoolOptions(), trust_remote_code=settings.trust_remote_code) as pool:
        lean, name = pool.leans[0], "" if theorem is statement else "statement"
        lean.pose(theorem)  # a mistake in the statement is raised before the model is loaded
        plan = SearchPlan.of(choice.source, Retriever(lean.toolchain, pool, Withheld.of([theorem])))
        result = prove_theorem(Search(theorem, choice.source, chosen, plan, name=name, clock=lean.clock), lean)
    if result.failure == Ending.STATEMENT:
        raise TheoremError(str(result.message))
    return result
