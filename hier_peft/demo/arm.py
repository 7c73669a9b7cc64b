"""One of the demo's two models: trained by the LoRA recipe, measured, asked for a tactic, and set to prove."""

import json
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import transformers

from hier_peft.data import read_examples
from hier_peft.data.prompts.examples import Example
from hier_peft.lean import Statement
from hier_peft.models.loading import load_prover
from hier_peft.models.prover import Prover
from hier_peft.proving.runs.all_theorems import prove_all
from hier_peft.study.analysis.attention_job import analyze_prover
from hier_peft.training.job import train
from hier_peft.training.run import Run

# Only the model's first choice is tried, so a theorem is proved only if every step works.
SEARCH: dict[str, Any] = {"k": 1, "expansions": 20, "max_new_tokens": 16, "workers": 1}


def run_arm(flags: dict[str, Any], proves: bool) -> dict[str, Any]:
    """`flags` are the recipe's. What comes back is plain data, so that the process which reads it needs no torch."""
    # The recipe's log lines would bury the result. Warnings still show.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with redirect_stdout(StringIO()):
        run = Run("lora", flags)  # for the theorems that it holds out
        folder = train("lora", **flags)
    prover, unseen = load_prover(folder), run.corpus.eval
    names = set(unseen["theorem"]) - {""}
    examples = read_examples(flags["train_data"], columns=run.options.columns)
    steps = [step for step in examples if step.kind == "step" and step.theorem in names]
    analysis = analyze_prover(str(folder), prover, unseen, run.hierarchy)
    facts = {
        "lm_loss": analysis["lm_loss"],
        "accuracy": analysis["accuracy"],
        "flow_loss": analysis["flow_loss"],
        "unseen_steps": analysis["examples"],
        "seconds": json.loads((folder / "all_results.json").read_bytes())["train_runtime"],
    }
    proofs = []
    if proves:
        proofs = _prove(prover, steps)
        facts |= {"theorems": len(proofs), "proved": sum(proof is not None for proof in proofs)}
    return {
        "analysis": analysis,
        "facts": facts,
        "notes": run.corpus.notes,
        "weight": run.hierarchy.weight,
        "suggestion": _suggestion(prover, steps) if steps else None,
        "proof": next(filter(None, proofs), None),
    }


def _suggestion(prover: Prover, unseen: list[Example]) -> dict[str, Any]:
    """On the first unseen step with two goals whose tactic has an argument, whether or not the model gets it right."""
    step = next((step for step in unseen if step.text.count("⊢") == 2 and " " in str(step.target)), unseen[0])
    suggested = next(iter(prover.suggest(step.text, count=1)), "")
    return {"state": step.text, "tactic": suggested, "recorded_tactic": step.target}


def _prove(prover: Prover, unseen: list[Example]) -> list[str | None]:
    """For each unseen theorem, its proof as a whole file, or None if none was found."""
    contexts = {step.theorem: step.context for step in unseen if step.context}
    theorems = [Statement(name, str(context.declaration), context.header) for name, context in contexts.items()]
    with tempfile.TemporaryDirectory() as folder:
        outcome = prove_all(theorems, folder, model=prover, **SEARCH)
        files = [result.proof_file for result in outcome.results[0].values()]
        return [file and (outcome.output / file).read_text(encoding="utf-8") for file in files]
