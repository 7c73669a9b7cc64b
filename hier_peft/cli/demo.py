"""`hier-peft demo`: the LoRA recipe twice, without and with the flow loss, and the two side by side."""

import json
import textwrap
from typing import Any

from rich.table import Table

from hier_peft.cli import options
from hier_peft.common.terminal import console, printable, table
from hier_peft.demo.settings import DemoSettings
from hier_peft.study.analysis.findings import lm_loss_change, loss_text


@options.flags(DemoSettings)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Train LoRA with and without the flow loss, and compare the two on unseen theorems."""
    from hier_peft.demo.job import run_demo

    facts = run_demo(settings := DemoSettings(**keywords))
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    screen = console()
    screen.print("", _table(facts["baseline"], facts["hierarchy"], settings.weight))
    screen.print(
        "Limited attention is what a token pays to a higher level than its own, as when a hypothesis reads an earlier "
        f"goal. {'One short run shows' if settings.data else 'Drills show'} the tool working, not a gain: "
        "docs/results.md has what the flow loss does, and what it costs, on real data.\n"
    )
    places = f"Adapter:  {facts['adapter']}" + (f"\nPictures: {facts['report']}" if facts["report"] else "")
    screen.print(printable("\n\n".join([*_samples(facts), places])), soft_wrap=True)


def _table(baseline: dict[str, Any], ours: dict[str, Any], weight: str) -> Table:
    title = f"On {ours['unseen_steps']} steps of theorems that are not in the training data"
    rows = table(title, "", "plain LoRA", f"λ = {weight}", "change")
    accuracies, lm_losses, flows = ((baseline[key], ours[key]) for key in ("accuracy", "lm_loss", "flow_loss"))
    points = f"{100 * (accuracies[1] - accuracies[0]):+.1f} points"
    rows.add_row("Next-tactic accuracy", *(f"{accuracy:.1%}" for accuracy in accuracies), points)
    rows.add_row("LM loss", *map(loss_text, lm_losses), lm_loss_change(*lm_losses))
    change = f"{flows[1] / flows[0] - 1:+.1%}" if flows[0] else "–"
    rows.add_row("Limited attention (flow loss)", *(f"{flow:.5f}" for flow in flows), change)
    if "proved" in ours:
        proved = baseline["proved"], ours["proved"]
        rows.add_row(f"Proved in Lean, of {ours['theorems']}", *map(str, proved), f"{proved[1] - proved[0]:+}")
    return rows


def _samples(facts: dict[str, Any]) -> list[str]:
    blocks = []
    if shown := facts["suggestion"]:
        is_right = shown["tactic"] == shown["recorded_tactic"]
        outcome = "which is right" if is_right else f"where the recorded proof has `{shown['recorded_tactic']}`"
        blocks += [
            f"For this unseen state, the regularized model suggests `{shown['tactic']}`, {outcome}:",
            textwrap.indent(shown["state"], "    "),
            "To ask it yourself, in Python:",
            "    import hier_peft\n"
            f"    hier_peft.load_prover({facts['adapter']!r}).suggest({shown['state']!r}, count=1)",
        ]
    if source := facts["proof"]:
        blocks += ["One of its proofs, which Lean accepted:", textwrap.indent(source.strip(), "    ")]
    return blocks
