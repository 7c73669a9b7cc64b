"""Figures as files, and as one HTML page that needs no network and runs no script."""

import base64
from pathlib import Path
from types import ModuleType
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hier_peft.analysis.findings import beside, loss_text
from hier_peft.config import describe_settings
from hier_peft.errors import HierPeftError, import_extra
from hier_peft.files import write_whole

IMAGE_FORMATS = ("png", "svg")


def load_figures() -> ModuleType:
    import_extra("matplotlib", "Drawing figures and reports")
    from hier_peft.analysis import figures

    return figures


def sides_of(analysis: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {"baseline": analysis["baseline"], "ours": analysis} if analysis.get("baseline") else {"ours": analysis}


def write_analysis(analysis: dict[str, Any], report: Path | None, plots: Path | None, plot_format: str = "png") -> None:
    """`analysis` is what `hier-peft analyze --json` prints."""
    analysis = beside(analysis, analysis.get("baseline"), analysis.get("data", ""))
    figures, sides = load_figures(), sides_of(analysis)
    with figures.styled():
        drawn = {
            "attention_destinations": figures.attention_destinations(sides),
            "attention_shares": figures.attention_shares(sides),
            "limited_by_head": figures.limited_by_head(sides),
            "training_curves": figures.training_curves(sides),
            "tagged_example": figures.tagged_example(analysis["example"]),
        }
        facts = {**analysis, "sides": sides, "colours": figures.LEVEL_COLOURS}
        _write("analysis.html", facts, drawn, report, plots, plot_format)


def write_comparison(
    comparison: dict[str, Any], report: Path | None, plots: Path | None, plot_format: str = "png"
) -> None:
    """`comparison` is what `hier-peft compare --json` prints."""
    figures = load_figures()
    with figures.styled():
        drawn = {
            "pass_at_k": figures.pass_at_k(comparison),
            "proof_length": figures.proof_length(comparison),
        }
        _write("comparison.html", comparison, drawn, report, plots, plot_format)


def _write(
    template: str,
    facts: dict[str, Any],
    drawn: dict[str, Any],
    report: Path | None,
    plots: Path | None,
    plot_format: str,
) -> None:
    if plot_format not in IMAGE_FORMATS:
        raise HierPeftError(f"Plots are {' or '.join(IMAGE_FORMATS)}, not {plot_format!r}.")
    render = load_figures().render
    drawn = {name: figure for name, figure in drawn.items() if figure is not None}
    if plots is not None:
        for name, figure in drawn.items():
            write_whole(plots / f"{name}.{plot_format}", render(figure, plot_format))
    if report is not None:
        drawn.pop("tagged_example", None)  # The page shows it as text.
        images = {name: base64.b64encode(render(figure, "svg")).decode() for name, figure in drawn.items()}
        loader = PackageLoader(__package__, "templates")
        environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        environment.filters.update(loss=loss_text, settings=describe_settings)
        write_whole(report, environment.get_template(template).render(**facts, images=images))
