"""`hier-peft analyze`: where a model's attention goes, beside a baseline's if there is one."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from hier_peft.cli.tag import JsonOption
from hier_peft.config import describe_settings
from hier_peft.errors import HierPeftError
from hier_peft.terminal import printable

SAVED = " By default as the model was trained."


def command(
    model: Annotated[str, typer.Option(help="A model or adapter: a folder or a hub name.")],
    data: Annotated[str, typer.Option(help="Proof steps, in any layout that training takes.")],
    baseline: Annotated[str | None, typer.Option(help="Another model, to show beside it.")] = None,
    split: Annotated[str | None, typer.Option(help="The split of the data, if it has several.")] = None,
    columns: Annotated[list[str] | None, typer.Option(help="Your columns, as in state=before,tactic=next.")] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Count bad rows and go on.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="Measure a random sample of this many examples at most.")] = 500,
    max_length: Annotated[int, typer.Option(min=2, help="The most tokens in an example.")] = 1024,
    prompt_format: Annotated[str | None, typer.Option(help="A name or a template." + SAVED)] = None,
    tagger: Annotated[str | None, typer.Option(help="The tagger's name." + SAVED)] = None,
    num_layers: Annotated[int | None, typer.Option(help="L, for which layers count as constrained." + SAVED)] = None,
    schedule: Annotated[str | None, typer.Option(help="linear or uniform." + SAVED)] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a self-contained page.")] = None,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each figure as a file.")] = None,
    plot_format: Annotated[str, typer.Option(metavar="png|svg")] = "png",
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure guided, unrestricted and limited attention, by level, layer and head."""
    from hier_peft.analysis.analyzing import analyze
    from hier_peft.analysis.findings import beside
    from hier_peft.analysis.report import IMAGE_FORMATS, load_figures, write_analysis
    from hier_peft.data import prepare_dataset
    from hier_peft.models.loading import load_prover
    from hier_peft.training.corpus import sample_rows

    if plot_format not in IMAGE_FORMATS:
        raise HierPeftError(f"--plot-format is {' or '.join(IMAGE_FORMATS)}, not {plot_format!r}.")
    if report or plots:
        load_figures()  # Better to learn now that Matplotlib is missing.
    given = {"prompt_format": prompt_format, "tagger": tagger, "num_layers": num_layers, "schedule": schedule}
    config = None
    analyses: list[dict[str, Any]] = []
    for name in filter(None, (model, baseline)):
        prover = load_prover(name, trust_remote_code=trust_remote_code)
        # The baseline is measured on the model's terms.
        config = config or prover.config.updated(**{key: value for key, value in given.items() if value is not None})
        prompt = config.prompt_format or "llmstep"
        dataset, notes = prepare_dataset(data, prover.tokenizer, prompt, max_length, split, columns, skip_bad_rows)
        if not analyses:
            sampled = f"; measuring a random {limit:,} (--limit)" if len(dataset) > limit else ""
            print(notes, printable(f"  prompt format: {prompt}{sampled}"), sep="\n", file=sys.stderr)
        analyses.append(analyze(name, prover, sample_rows(dataset, limit, seed=0), config))
        del prover
    analysis = beside(analyses[0], analyses[1] if baseline else None, data)
    if as_json:
        print(json.dumps(analysis))
    else:
        _show(analysis)
    if report or plots:
        write_analysis(analysis, report, plots, plot_format)
        print("Wrote", " and ".join(str(path) for path in (report, plots) if path), file=sys.stderr)


def _show(analysis: dict[str, Any]) -> None:
    from hier_peft.analysis.findings import loss_text
    from hier_peft.analysis.report import sides_of
    from hier_peft.analysis.statistics import FLOWS

    console, sides = Console(markup=False, highlight=False), list(sides_of(analysis).values())
    models = (f"{side['model']} ({describe_settings(side['trained_with'])})" for side in sides)
    console.print(printable(" → ".join(models)), soft_wrap=True)
    counts = f"{analysis['examples']:,} examples, {analysis['limited_examples']:,} with a limited pair"
    console.print(printable(f"{analysis['data']}: {counts}."), soft_wrap=True)
    lm_loss, flow_loss = (" → ".join(loss_text(side[key]) for side in sides) for key in ("lm_loss", "flow_loss"))
    console.print(f"LM loss: {lm_loss}. Flow loss: {flow_loss}\n")
    for finding in filter(None, (analysis["verdict"], analysis["attention_went"])):
        console.print(f"{finding}\n")
    for group in filter(analysis["shares"].get, analysis["shares"]):
        table = _table(f"{group.capitalize()} layers", "level", *FLOWS)
        for level in analysis["levels"]:
            shares = [(side["shares"][group] or {}).get(level) for side in sides]
            table.add_row(level, *(_percent([share and share[flow] for share in shares]) for flow in FLOWS))
        console.print(table)
    table = _table("Limited share of all attention", "layer", "mean of heads", "largest head")
    for layer in range(min(len(side["mass"]) for side in sides)):
        heads = [side["limited_by_head"][layer] for side in sides]
        label = f"{layer + 1}{' (constrained)' if layer < analysis['constrained_layers'] else ''}"
        table.add_row(label, _percent([sum(h) / len(h) for h in heads], 2), _percent(list(map(max, heads)), 2))
    console.print(table)


def _table(title: str, first: str, *others: str) -> Table:
    table = Table(first, title=title)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _percent(shares: list[float | None], digits: int = 1) -> str:
    return " → ".join("–" if share is None else f"{share:.{digits}%}" for share in shares)
