"""The demo from start to end: two runs, and the report on them."""

from functools import partial
from typing import Any

from hier_peft.common.errors import HierPeftError, needing_libraries
from hier_peft.common.files import as_path
from hier_peft.common.terminal import note
from hier_peft.demo.settings import DemoSettings
from hier_peft.demo.side_by_side import run_side_by_side
from hier_peft.lean import LeanNotFoundError, find_toolchain
from hier_peft.lean.build import build_program
from hier_peft.study.analysis.findings import beside
from hier_peft.study.analysis.settings import Drawings


def run_demo(settings: DemoSettings) -> dict[str, Any]:
    """What `hier-peft demo --json` prints."""
    data, output = settings.data, as_path(settings.output)
    baseline, adapter, report = (output / f"demo-{name}" for name in ("baseline", "adapter", "report.html"))
    try:
        drawings: Drawings | None = Drawings(report=report)
    except HierPeftError as reason:
        drawings = None
        note(f"No report this time. {reason}")
    proves = data is None and _has_lean()
    arms = {
        "plain LoRA": partial(_run_arm, settings.recipe_flags(0, baseline), proves),
        f"λ = {settings.weight}": partial(_run_arm, settings.recipe_flags(settings.weight, adapter), proves),
    }
    source = data or "the demo's drills"
    note(f"Training {settings.model} on {source}, without and with the flow loss. This takes a few minutes.")
    plain, ours = run_side_by_side(arms)
    if data:
        note(*ours["notes"])
    if drawings:
        from hier_peft.study.analysis.report import draw_analysis

        draw_analysis(beside(ours["analysis"], plain["analysis"], f"unseen theorems from {source}"), drawings)
    return {
        "baseline": plain["facts"],
        "hierarchy": ours["facts"],
        **{key: ours[key] for key in ("weight", "suggestion", "proof")},
        "adapter": str(adapter),
        "report": drawings and str(report),
    }


def _has_lean() -> bool:
    try:
        return bool(build_program(find_toolchain()))
    except LeanNotFoundError:
        note("With Lean, the demo would also prove theorems: `hier-peft install-lean` installs it.")
    except HierPeftError as error:
        note(f"The demo goes on without proving, since this Lean cannot be used: {error}")
    return False


def _run_arm(flags: dict[str, Any], proves: bool) -> dict[str, Any]:
    with needing_libraries("The demo"):
        from hier_peft.demo.arm import run_arm  # torch must come after the process has been given its threads.

    return run_arm(flags, proves)
