"""`hier-peft demo`: the LoRA recipe twice, without and with the regularizer, and the two side by side."""

import json
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

from hier_peft.analysis.findings import beside, lm_loss_change, loss_text
from hier_peft.cli.lean_defaults import default_workers
from hier_peft.cli.tag import JsonOption
from hier_peft.cli.train import Recipe, script_of
from hier_peft.demo.settings import DRILL_FLAGS, DRILLS, MODEL, OWN_DATA_FLAGS, SHARED_FLAGS, Arm, ArmResult
from hier_peft.demo.side_by_side import run_side_by_side
from hier_peft.errors import HierPeftError
from hier_peft.lean import LeanNotFoundError, find_toolchain
from hier_peft.lean.build import build_program
from hier_peft.terminal import printable

_STEPS_HELP = f"In each run. Default: {DRILL_FLAGS['max_steps']}, or {OWN_DATA_FLAGS['max_steps']} with --data."


def command(
    data: Annotated[str | None, typer.Option(metavar="FILE", help="Your own proof steps, in place of ours.")] = None,
    model: Annotated[str, typer.Option(help="A hub name or a folder.")] = MODEL,
    steps: Annotated[int | None, typer.Option(min=1, help=_STEPS_HELP)] = None,
    weight: Annotated[str, typer.Option(help="λ, or auto. The paper's 0.1 barely acts in so short a run.")] = "auto",
    output: Annotated[Path, typer.Option(help="The demo-* entries of this folder are replaced.")] = Path("runs"),
    as_json: JsonOption = False,
    seed: Annotated[int, typer.Option(help="Picks the unseen theorems, the first weights and the order.")] = 0,
) -> None:
    """Train LoRA with and without the hierarchy loss, and compare the two on unseen theorems."""
    notes = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    flags: dict[str, Any] = {**SHARED_FLAGS, **(OWN_DATA_FLAGS if data else DRILL_FLAGS), "seed": seed}
    flags |= {"model_name_or_path": model, "train_data": data or DRILLS, "max_steps": steps or flags["max_steps"]}
    adapter, report = output / "demo-adapter", output / "demo-report.html"
    proves = data is None and _has_lean(notes)
    labels = ("plain LoRA", f"λ = {weight}")
    arms = {
        label: Arm(script_of(Recipe.lora), {**flags, "hierarchy_weight": own_weight, "output_dir": folder}, proves)
        for label, own_weight, folder in zip(labels, (0, weight), (output / "demo-baseline", adapter), strict=True)
    }
    source = data or "the demo's drills"
    notes.print(printable(f"Training {model} on {source}, without and with the flow loss. This takes a few minutes."))
    results = _run_with_bars(arms, notes)
    plain, ours = (results[label] for label in labels)
    if data:
        notes.print("\n".join(ours.notes))
    analysis = beside(ours.analysis, plain.analysis, f"unseen theorems from {source}")
    has_report = _write_report(analysis, report, notes)
    if as_json:
        places = {"adapter": str(adapter), "report": str(report) if has_report else None}
        sides = {"baseline": _facts(plain), "hierarchy": _facts(ours)}
        print(json.dumps({**sides, "weight": ours.weight, "suggestion": ours.suggestion, **places}, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("", _table(_facts(plain), _facts(ours), weight))
    console.print(
        "Limited attention is what a token pays to a higher level than its own, as when a hypothesis reads an earlier "
        f"goal. {'One short run shows' if data else 'Drills show'} the tool working, not a gain: docs/results.md has "
        "what the loss does, and what it costs, on real data.\n"
    )
    console.print(printable(_samples(ours, adapter)), soft_wrap=True)
    console.print(f"Adapter:  {adapter}" + (f"\nPictures: {report}" if has_report else ""), soft_wrap=True)


def _has_lean(notes: Console) -> bool:
    try:
        build_program(find_toolchain())
    except LeanNotFoundError:
        notes.print("With Lean, the demo would also prove theorems: `hier-peft install-lean` installs it.")
        return False
    except HierPeftError as error:
        notes.print(printable(f"The demo goes on without proving, since this Lean cannot be used: {error}"))
        return False
    return True


def _run_with_bars(arms: dict[str, Arm], notes: Console) -> dict[str, ArmResult]:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "{task.fields[stage]}", TimeElapsedColumn())
    with Progress(*columns, console=notes, transient=True) as progress:
        tasks = {name: progress.add_task(name, total=None, stage="loading") for name in arms}

        def show(name: str, stage: str, done: int, size: int) -> None:
            progress.update(tasks[name], completed=done, total=size, stage=stage)

        return run_side_by_side(arms, default_workers(), show)


def _write_report(analysis: dict[str, Any], path: Path, notes: Console) -> bool:
    from hier_peft.analysis.report import load_figures, write_analysis

    try:
        load_figures()
    except HierPeftError as missing:
        notes.print(f"No report this time. {missing}")
        return False
    write_analysis(analysis, path, None)
    return True


def _facts(result: ArmResult) -> dict[str, Any]:
    measures = {key: result.analysis[key] for key in ("lm_loss", "accuracy", "flow_loss")}
    proofs = result.proofs
    search = {} if proofs is None else {"theorems": len(proofs), "proved": sum(bool(one["source"]) for one in proofs)}
    return {**measures, "unseen_steps": result.analysis["examples"], "seconds": result.seconds, **search}


def _table(baseline: dict[str, Any], ours: dict[str, Any], weight: str) -> Table:
    table = Table("", title=f"On {ours['unseen_steps']} steps of theorems that are not in the training data")
    for heading in ("plain LoRA", f"λ = {weight}", "change"):
        table.add_column(heading, justify="right")
    accuracies, lm_losses, flows = ((baseline[key], ours[key]) for key in ("accuracy", "lm_loss", "flow_loss"))
    points = f"{100 * (accuracies[1] - accuracies[0]):+.1f} points"
    table.add_row("Next-tactic accuracy", *(f"{accuracy:.1%}" for accuracy in accuracies), points)
    table.add_row("LM loss", *map(loss_text, lm_losses), lm_loss_change(*lm_losses))
    change = f"{flows[1] / flows[0] - 1:+.1%}" if flows[0] else "–"
    table.add_row("Limited attention (flow loss)", *(f"{flow:.5f}" for flow in flows), change)
    if "proved" in ours:
        proved = baseline["proved"], ours["proved"]
        table.add_row(f"Proved in Lean, of {ours['theorems']}", *map(str, proved), f"{proved[1] - proved[0]:+}")
    return table


def _samples(ours: ArmResult, adapter: Path) -> str:
    blocks = []
    if shown := ours.suggestion:
        is_right = shown["tactic"] == shown["recorded_tactic"]
        outcome = "which is right" if is_right else f"where the recorded proof has `{shown['recorded_tactic']}`"
        blocks += [
            f"For this unseen state, the regularized model suggests `{shown['tactic']}`, {outcome}:",
            textwrap.indent(shown["state"], "    "),
            "To ask it yourself, in Python:",
            f"    import hier_peft\n    hier_peft.load_prover({str(adapter)!r}).suggest({shown['state']!r}, count=1)",
        ]
    if source := next((one["source"] for one in ours.proofs or () if one["source"]), None):
        blocks += ["One of its proofs, which Lean accepted:", textwrap.indent(source.strip(), "    ")]
    return "".join(f"{block}\n\n" for block in blocks).removesuffix("\n")
