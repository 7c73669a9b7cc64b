"""`hier-peft demo`: the LoRA recipe twice, without and with the regularizer, and the two side by side."""

import json
import os
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from hier_peft.cli.train import Recipe, script_of

DEMO_STEPS = Path(__file__).parent.parent / "demo_data" / "steps.jsonl"


def command(
    data: Annotated[str | None, typer.Option(metavar="FILE", help="Your own proof steps, in place of ours.")] = None,
    model: Annotated[str, typer.Option(help="A hub name or a folder.")] = "EleutherAI/pythia-70m",
    steps: Annotated[int, typer.Option(min=1, help="Training steps of 8 examples, in each run.")] = 80,
    weight: Annotated[float, typer.Option(min=0, help="λ. The paper's 0.1 barely acts in so short a run.")] = 100,
    output: Annotated[Path, typer.Option(help="Its demo-baseline and demo-adapter are replaced.")] = Path("runs"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Train LoRA with and without the hierarchy loss, and compare the two on unseen theorems."""
    # One GPU is plenty, and on several the recipe would restart itself under torchrun.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    flags = {
        "model_name_or_path": model,
        "train_data": data or DEMO_STEPS,
        "max_steps": steps,
        "eval_fraction": 0.15,
        "max_eval_samples": 160,
        "save_strategy": "no",
        "overwrite_output_dir": True,
    }
    folders = {"baseline": output / "demo-baseline", "hierarchy": output / "demo-adapter"}
    with redirect_stdout(sys.stderr):
        results = {
            "baseline": _train({**flags, "hierarchy_weight": 0, "output_dir": folders["baseline"]}, is_first=True),
            "hierarchy": _train({**flags, "hierarchy_weight": weight, "output_dir": folders["hierarchy"]}),
        }
    if as_json:
        print(json.dumps({**results, "weight": weight, "adapter": str(folders["hierarchy"])}, indent=2))
    else:
        _show(results["baseline"], results["hierarchy"], weight, folders["hierarchy"])


def _train(flags: dict[str, Any], is_first: bool = False) -> dict[str, float]:
    from hier_peft.training.recipe.run import Run

    run = Run("lora", [f"--{name}={value}" for name, value in flags.items()])
    run.say(*(run.corpus.notes if is_first else ()))
    run.say(
        "Run 1 of 2: plain LoRA" if is_first else f"Run 2 of 2: with the hierarchy loss, λ = {run.hierarchy.weight}"
    )
    with redirect_stdout(StringIO()):  # The bars stay; the log lines would bury the result.
        metrics = runpy.run_path(script_of(Recipe.lora))["train"](run)
    losses = {"lm_loss": metrics["eval_loss"], "flow_loss": metrics["eval_flow_loss"]}
    return {**losses, "unseen_steps": len(run.corpus.eval), "seconds": metrics["train_runtime"]}


def _show(baseline: dict[str, float], ours: dict[str, float], weight: float, adapter: Path) -> None:
    table = Table("", title=f"On {ours['unseen_steps']} steps of unseen theorems")
    for heading in ("plain LoRA", f"λ = {weight:g}", "change"):
        table.add_column(heading, justify="right")
    for label, key, digits in (("LM loss", "lm_loss", 3), ("Limited attention (flow loss)", "flow_loss", 5)):
        change = f"{ours[key] / baseline[key] - 1:+.1%}" if baseline[key] else "–"
        table.add_row(label, f"{baseline[key]:.{digits}f}", f"{ours[key]:.{digits}f}", change)
    console = Console(markup=False, highlight=False)
    console.print()
    console.print(table)
    console.print(
        "Limited attention is what a token pays to a higher level than its own, such as a hypothesis to an "
        "earlier goal. One short run shows that the loss acts, not that it proves more theorems."
    )
    console.print(f"\nThe adapter is in {adapter}. In Python:", soft_wrap=True)
    console.print(f'  hier_peft.load_prover({str(adapter)!r}).suggest("p q : Prop\\n⊢ p ∧ q → q ∧ p")', soft_wrap=True)
