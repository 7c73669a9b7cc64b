"""Figures as files, and as one HTML page that needs no network and runs no script. It needs Matplotlib."""

import base64
from collections.abc import Mapping
from io import BytesIO

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from hier_peft.common.config import describe_settings
from hier_peft.common.files import as_name, as_path, write_whole
from hier_peft.common.terminal import note
from hier_peft.study.analysis import figures
from hier_peft.study.analysis.findings import loss_text, sides_of
from hier_peft.study.analysis.results import Analysis, Comparison, SourceTable
from hier_peft.study.analysis.settings import Drawings, Plots


@matplotlib.rc_context(figures.STYLE)
def draw_analysis(analysis: Analysis, drawings: Drawings) -> None:
    sides = sides_of(analysis)
    drawn = {
        "attention_destinations": figures.attention_destinations(sides),
        "attention_shares": figures.attention_shares(sides),
        "limited_by_head": figures.limited_by_head(sides),
        "training_curves": figures.training_curves(sides),
        # The page shows it as text.
        "tagged_example": figures.tagged_example(analysis["example"]) if drawings.plots else None,
    }
    _write(drawings, "analysis.html", {**analysis, "sides": sides, "colours": figures.LEVEL_COLOURS}, drawn)


@matplotlib.rc_context(figures.STYLE)
def draw_comparison(comparison: Comparison, drawings: Drawings) -> None:
    drawn = {"pass_at_k": figures.pass_at_k(comparison), "proof_length": figures.proof_length(comparison)}
    _write(drawings, "comparison.html", comparison, drawn)


@matplotlib.rc_context(figures.STYLE)
def draw_sources(table: SourceTable, to: Plots) -> None:
    _write_figures(to, {"proofs_by_time": figures.proofs_by_time(table)})
    note(f"Wrote {to.plots}")


def _write_figures(to: Plots, drawn: dict[str, Figure]) -> None:
    if to.plots:
        for name, figure in drawn.items():
            write_whole(as_path(to.plots) / f"{name}.{to.plot_format}", _render(figure, to.plot_format))


def _write(to: Drawings, template: str, facts: Mapping[str, object], all_drawn: dict[str, Figure | None]) -> None:
    drawn = {name: figure for name, figure in all_drawn.items() if figure is not None}
    _write_figures(to, drawn)
    if to.report:
        images = {name: base64.b64encode(_render(figure, "svg")).decode() for name, figure in drawn.items()}
        environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
        environment.filters.update(loss=loss_text, settings=describe_settings)
        write_whole(as_path(to.report), environment.get_template(template).render(**facts, images=images))
    note(f"Wrote {' and '.join(as_name(path) for path in (to.report, to.plots) if path)}")


def _render(figure: Figure, image_format: str) -> bytes:
    image = BytesIO()
    figure.savefig(image, format=image_format, dpi=150, metadata={"Date": None} if image_format == "svg" else None)
    return image.getvalue()
