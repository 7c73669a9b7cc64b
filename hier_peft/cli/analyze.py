"""`hier-peft analyze`: where a model's attention goes, beside a baseline's if there is one."""

import json
from typing import Any

import hier_peft
from hier_peft.cli import options
from hier_peft.common.config import describe_settings
from hier_peft.common.terminal import console, printable, table
from hier_peft.study.analysis.findings import FLOWS, loss_text, sides_of
from hier_peft.study.analysis.results import Analysis
from hier_peft.study.analysis.settings import AnalyzeSettings


@options.flags(AnalyzeSettings)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Measure guided, unrestricted and limited attention, by level, layer and head."""
    analysis = hier_peft.analyze(**keywords)
    if as_json:
        print(json.dumps(analysis))
    else:
        _show(analysis)


def _show(analysis: Analysis) -> None:
    screen, sides = console(), list(sides_of(analysis).values())
    models = (f"{side['model']} ({describe_settings(side['trained_with'])})" for side in sides)
    counts = f"{analysis['examples']:,} examples, {analysis['limited_examples']:,} with a limited pair"
    screen.print(printable(f"{' → '.join(models)}\n{analysis['data']}: {counts}."), soft_wrap=True)
    lm_loss = " → ".join(loss_text(side["lm_loss"]) for side in sides)
    flow_loss = " → ".join(loss_text(side["flow_loss"]) for side in sides)
    screen.print(f"LM loss: {lm_loss}. Flow loss: {flow_loss}\n")
    for finding in filter(None, (analysis["verdict"], analysis["attention_went"])):
        screen.print(f"{finding}\n")
    for group in filter(analysis["shares"].get, analysis["shares"]):
        rows = table(f"{group.capitalize()} layers", "level", *FLOWS)
        for level in analysis["levels"]:
            shares = [(side["shares"][group] or {}).get(level) for side in sides]
            rows.add_row(level, *(_percent([share[flow] if share else None for share in shares]) for flow in FLOWS))
        screen.print(rows)
    rows = table("Limited share of all attention", "layer", "mean of heads", "largest head")
    for layer in range(min(len(side["mass"]) for side in sides)):
        heads = [side["limited_by_head"][layer] for side in sides]
        label = f"{layer + 1}{' (constrained)' if layer < analysis['constrained_layers'] else ''}"
        rows.add_row(label, _percent([sum(h) / len(h) for h in heads], 2), _percent(list(map(max, heads)), 2))
    screen.print(rows)


def _percent(shares: list[float | None], digits: int = 1) -> str:
    return " → ".join("–" if share is None else f"{share:.{digits}%}" for share in shares)
