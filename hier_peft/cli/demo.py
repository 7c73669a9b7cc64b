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

from hier_peft.cli.tag import JsonOption
from hier_peft.cli.train import Recipe, script_of
from hier_peft.errors import HierPeftError

DEMO_STEPS = Path(__file__).parent.parent / "demo_data" / "steps.jsonl"
EXAMPLES_A_STEP = 4


def command(
    data: Annotated[str | None, typer.Option(metavar="FILE", help="Your own proof steps, in place of ours.")] = None,
    model: Annotated[str, typer.Option(help="A hub name or a folder.")] = "EleutherAI/pythia-70m",
    steps: Annotated[int, typer.Option(min=1, help=f"Steps of {EXAMPLES_A_STEP} examples, in each run.")] = 150,
    weight: Annotated[str, typer.Option(help="λ, or auto. The paper's 0.1 barely acts in so short a run.")] = "auto",
    output: Annotated[Path, typer.Option(help="The demo-* entries of this folder are replaced.")] = Path("runs"),
    as_json: JsonOption = False,
) -> None:
    """Train LoRA with and without the hierarchy loss, and compare the two on unseen theorems."""
    # One GPU is plenty, and on several the recipe would restart itself under torchrun.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    print("Loading the libraries, the tokenizer and the data.", file=sys.stderr)
    import transformers

    from hier_peft.training.recipe.run import Run

    transformers.logging.set_verbosity_error()
    flags = {
        "model_name_or_path": model,
        "train_data": data or DEMO_STEPS,
        "max_steps": steps,
        "per_device_train_batch_size": EXAMPLES_A_STEP,
        "eval_fraction": 0.15,
        "max_eval_samples": 120,
        "save_strategy": "no",
        "disable_tqdm": False,
        "overwrite_output_dir": True,
    }
    shared = [f"--{name}={value}" for name, value in flags.items()]
    adapter, report = output / "demo-adapter", output / "demo-report.html"
    with redirect_stdout(sys.stderr):
        plain = Run("lora", [*shared, "--hierarchy_weight=0", f"--output_dir={output / 'demo-baseline'}"])
        ours = Run("lora", [*shared, f"--hierarchy_weight={weight}", f"--output_dir={adapter}"])
        ours.say(*ours.corpus.notes)
        results = {
            "baseline": _train(plain, "Run 1 of 2: plain LoRA"),
            "hierarchy": _train(ours, f"Run 2 of 2: with the hierarchy loss, λ = {weight}"),
        }
        has_report = _write_report(plain, ours, report)
    if as_json:
        places = {"adapter": str(adapter), "report": str(report) if has_report else None}
        print(json.dumps({**results, "weight": ours.hierarchy.weight, **places}, indent=2))
        return
    console = Console(markup=False, highlight=False)
    console.print("", _side_by_side(results["baseline"], results["hierarchy"], weight))
    console.print(
        "Limited attention is what a token pays to a higher level than its own, as when a hypothesis reads an "
        "earlier goal. One short run shows that the loss acts, not that the model proves more theorems.\n"
    )
    if has_report:
        console.print(f"Pictures: {report}", soft_wrap=True)
    console.print(f"Adapter:  {adapter}. To try it in Python:", soft_wrap=True)
    console.print(f'  hier_peft.load_prover({str(adapter)!r}).suggest("p q : Prop\\n⊢ p ∧ q → q ∧ p")', soft_wrap=True)


def _train(run: Any, title: str) -> dict[str, float]:
    run.say(title)
    with redirect_stdout(StringIO()):  # The bars stay; the log lines would bury the result.
        metrics = runpy.run_path(script_of(Recipe.lora))["train"](run)
    losses = {"lm_loss": metrics["eval_loss"], "flow_loss": metrics["eval_flow_loss"]}
    return {**losses, "unseen_steps": len(run.corpus.eval), "seconds": metrics["train_runtime"]}


def _write_report(plain: Any, ours: Any, path: Path) -> bool:
    from hier_peft.analysis.analyzing import analyze
    from hier_peft.analysis.report import load_figures, write_analysis
    from hier_peft.training.loading import load_prover

    try:
        load_figures()
    except HierPeftError as missing:
        print(f"No report this time. {missing}")
        return False
    baseline, analysis = (
        analyze(run.args.output_dir, load_prover(run.args.output_dir), run.corpus.eval, run.hierarchy)
        for run in (plain, ours)
    )
    write_analysis({**analysis, "baseline": baseline}, path, None)
    return True


def _side_by_side(baseline: dict[str, float], ours: dict[str, float], weight: str) -> Table:
    table = Table("", title=f"On {ours['unseen_steps']} steps of unseen theorems")
    for heading in ("plain LoRA", f"λ = {weight}", "change"):
        table.add_column(heading, justify="right")
    for label, key, digits in (("LM loss", "lm_loss", 3), ("Limited attention (flow loss)", "flow_loss", 5)):
        change = f"{ours[key] / baseline[key] - 1:+.1%}" if baseline[key] else "–"
        table.add_row(label, f"{baseline[key]:.{digits}f}", f"{ours[key]:.{digits}f}", change)
    return table
