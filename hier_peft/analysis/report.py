"""Figures as files, and as one HTML page that needs no network and runs no script."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hier_peft.analysis.findings import loss_text, sides_of
from hier_peft.config import describe_settings
from hier_peft.errors import HierPeftError, import_extra
from hier_peft.files import PathLike, as_path, write_whole, writing
from hier_peft.terminal import note

IMAGE_FORMATS = ("png", "svg")
_OUR_TITLES = (b"<title>Attention and the hierarchy</title>", b"<title>Proof search, compared</title>")


class Drawings:
    """Where a page and figures are to go. Making it checks all that can be checked, so make it before the work."""

    def __init__(self, report: PathLike | None, plots: PathLike | None = None, plot_format: str = "png") -> None:
        self.report, self.plots = (None if path is None else as_path(path) for path in (report, plots))
        self.plot_format = plot_format
        if plot_format not in IMAGE_FORMATS:
            raise HierPeftError(f"--plot-format is {' or '.join(IMAGE_FORMATS)}, not {plot_format!r}.")
        if self.report or self.plots:
            import_extra("matplotlib", "Drawing figures and reports")
        if self.report and (self.report.is_file() or self.report.is_dir()):
            with writing(self.report), self.report.open("rb") as file:
                head = file.read(1000)
            if head and not any(title in head for title in _OUR_TITLES):
                raise HierPeftError(f"{self.report} is not one of our reports, so it stays. Choose another --report.")

    def of_analysis(self, analysis: dict[str, Any]) -> None:
        """`analysis` is what `hier-peft analyze --json` prints."""
        if not (self.report or self.plots):
            return
        from hier_peft.analysis import figures

        sides = sides_of(analysis)
        with figures.styled():
            drawn = {
                "attention_destinations": figures.attention_destinations(sides),
                "attention_shares": figures.attention_shares(sides),
                "limited_by_head": figures.limited_by_head(sides),
                "training_curves": figures.training_curves(sides),
                "tagged_example": figures.tagged_example(analysis["example"]),
            }
            self._write("analysis.html", {**analysis, "sides": sides, "colours": figures.LEVEL_COLOURS}, drawn)

    def of_comparison(self, comparison: dict[str, Any]) -> None:
        """`comparison` is what `hier-peft compare --json` prints."""
        if not (self.report or self.plots):
            return
        from hier_peft.analysis import figures

        with figures.styled():
            drawn = {"pass_at_k": figures.pass_at_k(comparison), "proof_length": figures.proof_length(comparison)}
            self._write("comparison.html", comparison, drawn)

    def _write(self, template: str, facts: dict[str, Any], drawn: dict[str, Any]) -> None:
        from hier_peft.analysis.figures import render

        drawn = {name: figure for name, figure in drawn.items() if figure is not None}
        if self.plots:
            for name, figure in drawn.items():
                write_whole(self.plots / f"{name}.{self.plot_format}", render(figure, self.plot_format))
        if self.report:
            drawn.pop("tagged_example", None)  # The page shows it as text.
            images = {name: base64.b64encode(render(figure, "svg")).decode() for name, figure in drawn.items()}
            loader = PackageLoader(__package__, "templates")
            environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
            environment.filters.update(loss=loss_text, settings=describe_settings)
            write_whole(self.report, environment.get_template(template).render(**facts, images=images))
        note(f"Wrote {' and '.join(str(path) for path in (self.report, self.plots) if path)}")
