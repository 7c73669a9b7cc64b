"""One of the demo's two models: trained by the LoRA recipe, measured, asked for a tactic, and set to prove."""

import runpy
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import transformers

from hier_peft.analysis.analyzing import analyze
from hier_peft.data import Example, read_examples
from hier_peft.demo.settings import Arm, ArmResult
from hier_peft.lean import Lean, Statement
from hier_peft.models.loading import Prover, load_prover
from hier_peft.proving import LocalGenerator, SearchSettings
from hier_peft.proving.problems import Problem
from hier_peft.proving.results import Result
from hier_peft.proving.workers import search_all
from hier_peft.training.run import Run

# Only the model's first choice is tried, so a theorem is proved only if every step works.
SEARCH = SearchSettings(samples=1, expansions=20, max_new_tokens=16)

OnProgress = Callable[[str, int, int], None]
"""Gets the name of a stage, how much of it is done, and its size."""


class _ReportingRun(Run):
    on_progress: OnProgress

    def make_trainer(self, model: Any) -> Any:
        trainer = super().make_trainer(model)
        trainer.add_callback(_StepCounter(self.on_progress))
        return trainer


class _StepCounter(transformers.TrainerCallback):
    def __init__(self, on_progress: OnProgress) -> None:
        self.on_progress = on_progress

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.on_progress("training", state.global_step, state.max_steps)


def run_arm(arm: Arm, on_progress: OnProgress) -> ArmResult:
    # The recipe's log lines would bury the result. Warnings still show.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with redirect_stdout(StringIO()):
        run = _ReportingRun("lora", [f"--{name}={value}" for name, value in arm.flags.items()])
        run.on_progress = on_progress
        seconds = runpy.run_path(arm.script)["train"](run)["train_runtime"]
    folder, unseen = str(run.args.output_dir), run.corpus.eval
    on_progress("measuring", 0, 1)
    prover = load_prover(folder)
    result = ArmResult(analyze(folder, prover, unseen, run.hierarchy), seconds, run.corpus.notes)
    result.weight = run.hierarchy.weight
    names = set(unseen["theorem"])
    steps = [step for step in read_examples(run.options.train_data) if step.theorem and step.theorem in names]
    result.suggestion = _suggestion(prover, steps)
    if arm.proves:
        result.proofs = _prove(prover, steps, on_progress)
    on_progress("done", 1, 1)
    return result


def _suggestion(prover: Prover, unseen: list[Example]) -> dict[str, Any] | None:
    """On the first unseen step with two goals whose tactic has an argument, whether or not the model gets it right."""
    steps = [step for step in unseen if step.kind == "step"]
    if not steps:
        return None
    step = next((step for step in steps if step.text.count("⊢") == 2 and " " in str(step.target)), steps[0])
    suggested = next(iter(prover.suggest(step.text, count=1)), "")
    return {"state": step.text, "tactic": suggested, "recorded_tactic": step.target}


def _prove(prover: Prover, unseen: list[Example], on_progress: OnProgress) -> list[dict[str, Any]]:
    contexts = {step.theorem: step.context for step in unseen if step.context}
    problems = [
        Problem(name, Statement(name, str(context.declaration), context.header)) for name, context in contexts.items()
    ]
    results: list[Result] = []

    def record(result: Result) -> None:
        results.append(result)
        on_progress("proving", len(results), len(problems))

    assert prover.prompt_format is not None  # A recipe always saves it.
    generator = LocalGenerator(prover.model.merge_and_unload(), prover.tokenizer, prover.prompt_format)
    with Lean() as lean:
        search_all(problems, [lean], generator, SEARCH, record)
    return [{"name": result.name, "source": result.source} for result in results]
