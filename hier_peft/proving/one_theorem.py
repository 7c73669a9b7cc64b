"""`hier_peft.prove`: one theorem, one call."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from hier_peft.errors import HierPeftError
from hier_peft.files import PathLike
from hier_peft.generation.sources import Model, TacticSource
from hier_peft.lean import FileTheorem, Lean, Statement, TheoremError, find_toolchain
from hier_peft.lean.projects import project_around
from hier_peft.lean.theorems import Theorem
from hier_peft.proving.problems import declared_name
from hier_peft.proving.results import Ending, Result
from hier_peft.proving.search import search
from hier_peft.proving.settings import DEFAULT_K, SearchSettings


def prove(
    statement: str | Theorem,
    model: "Model | None" = None,
    *,
    tactics: Sequence[str] | None = None,
    header: str = "",
    project: PathLike | None = None,
    prompt_format: str | None = None,
    trust_remote_code: bool = False,
    k: int | None = None,
    **settings: str | float | bool | None,
) -> Result:
    """Search for a proof of one theorem that Lean accepts.

    Args:
        statement: A theorem up to its proof, as text; or a `Statement` or a `FileTheorem` of `hier_peft.lean`.
        model: An adapter's or a model's folder or hub name, what `load_prover` returns, or a `Generator`.
        tactics: A fixed list to try in place of a model.
        header: For a theorem given as text: the imports and all else that precedes it.
        project: The Lake project that has the imports. By default it is the one around a theorem's file.
        prompt_format: For a model that was saved without one.
        trust_remote_code: Run the model's own code, and let the header and the statement run code in Lean.
        k: The budget K.
        settings: Any field of `SearchSettings`, such as `strategy`, `expansions` or `time_limit`.

    Returns:
        A result with `proved`, and either `proof` (its tactics) and `source` (a whole file), or a `message`.

    Example:
        >>> hier_peft.prove("theorem t (a b : Nat) : a + b = b + a", tactics=["simp", "omega"]).proof
        ['omega']
    """
    known = [field.name for field in fields(SearchSettings)]
    if unknown := [name for name in settings if name not in known]:
        raise HierPeftError(f"Unknown setting {', '.join(unknown)}. The settings are {', '.join(known)}.")
    if (model is None) == (not tactics) or isinstance(tactics, str):
        raise HierPeftError("Give either a model or a list of tactics.")
    if isinstance(statement, str):
        theorem: Theorem = Statement(declared_name(statement) or "statement", statement, header)
    elif isinstance(statement, Theorem) and not header:
        theorem = statement
    else:
        raise HierPeftError("statement is text, with its header; or a Statement or a FileTheorem, which has its own.")
    source = TacticSource(
        model, tactics, prompt_format=None if tactics else prompt_format, trust_remote_code=trust_remote_code
    )
    chosen = SearchSettings.create(k, default_k=source.list_length or DEFAULT_K, beam=source.has_beam, **settings)
    if project is None and isinstance(theorem, FileTheorem):
        project = project_around(Path(theorem.path))
    with Lean(find_toolchain(project), trust_remote_code=trust_remote_code) as lean:
        lean.pose(theorem)  # a mistake in the statement is raised before the model is loaded
        result = search(theorem, lean, source.generator, chosen, name=None if theorem is statement else "statement")
    if result.failure == Ending.STATEMENT:
        raise TheoremError(str(result.message))
    return result
