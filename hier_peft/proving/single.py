"""One statement, one call."""

import os
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from hier_peft.data.prompts import get_prompt_format
from hier_peft.errors import HierPeftError
from hier_peft.generation.generator import FixedTactics, Generator
from hier_peft.lean import Lean, Statement, TheoremError, find_toolchain
from hier_peft.proving.problems import declared_name
from hier_peft.proving.results import Ending, Result
from hier_peft.proving.search import search
from hier_peft.proving.settings import DEFAULT_K, SearchSettings

if TYPE_CHECKING:
    from hier_peft.models.loading import Prover


def prove(
    statement: str,
    model: "str | os.PathLike[str] | Prover | Generator | None" = None,
    *,
    tactics: Sequence[str] | None = None,
    header: str = "",
    project: str | os.PathLike[str] | None = None,
    prompt_format: str | None = None,
    k: int | None = None,
    **settings: Any,
) -> Result:
    """Search for a proof that Lean accepts. The result has `proved`, `proof` (its tactics) and `source` (a file).

    Args:
        statement: A theorem up to its proof, such as `theorem t (a b : Nat) : a + b = b + a`.
        model: An adapter's or a model's folder or hub name, what `load_prover` returns, or a `Generator`.
        tactics: A fixed list to try in place of a model.
        header: The imports and all else that precedes the theorem.
        project: The Lake project that has those imports.
        prompt_format: For a model that was saved without one.
        k: The budget K.
        settings: Any field of `SearchSettings`, such as `strategy`, `expansions` or `time_limit`.
    """
    known = [field.name for field in fields(SearchSettings)]
    if unknown := [name for name in settings if name not in known]:
        raise HierPeftError(f"Unknown setting {', '.join(unknown)}. The settings are {', '.join(known)}.")
    if (model is None) == (not tactics) or isinstance(tactics, str):
        raise HierPeftError("Give either a model or a list of tactics.")
    has_beam = getattr(model, "has_beam", True)
    chosen = SearchSettings.create(k, default_k=len(tactics) if tactics else DEFAULT_K, beam=has_beam, **settings)
    theorem = Statement(declared_name(statement) or "statement", statement, header)
    with Lean(find_toolchain(None if project is None else os.fspath(project))) as lean:
        lean.pose(theorem)  # a mistake in the statement is raised before the model is loaded
        generator = FixedTactics(tactics) if tactics else _generator(model, prompt_format)
        result = search(theorem, lean, generator, chosen, name="statement")
    if result.failure == Ending.STATEMENT:
        raise TheoremError(str(result.message))
    return result


def _generator(model: Any, prompt_format: str | None) -> Generator:
    if hasattr(model, "generate") and hasattr(model, "describe"):
        return model
    from hier_peft.generation.local import LocalGenerator
    from hier_peft.models.loading import Prover

    if isinstance(model, str | os.PathLike):
        return LocalGenerator.load(model, prompt_format)
    if not isinstance(model, Prover):
        raise HierPeftError(
            f"model must be a name, a folder or what load_prover returns, not a {type(model).__name__}. For a model "
            "in memory, pass LocalGenerator(model, tokenizer, prompt_format) from hier_peft.proving."
        )
    if not (chosen := prompt_format or model.prompt_format):
        raise HierPeftError("This model was saved without its prompt format. Pass it as prompt_format=.")
    return LocalGenerator(model.model, model.tokenizer, get_prompt_format(chosen, model.tokenizer))
