"""The demo from start to end: two runs, and the report on them."""

from pathlib import Path
from typing import Any

from hier_peft.analysis.findings import beside
from hier_peft.analysis.report import Drawings
from hier_peft.demo.settings import DRILL_FLAGS, DRILLS, OWN_DATA_FLAGS, SHARED_FLAGS, Arm, ArmResult
from hier_peft.demo.side_by_side import run_side_by_side
from hier_peft.errors import HierPeftError
from hier_peft.files import as_name, as_path
from hier_peft.lean import LeanNotFoundError, find_toolchain
from hier_peft.lean.build import build_program
from hier_peft.terminal import note


def run_demo(
    data: str | None,
    model: str,
    steps: int | None,
    weight: str,
    output: Path,
    seed: int,
    columns: list[str] | None,
    limit: int | None,
) -> dict[str, Any]:
    """What `hier-peft demo --json` prints."""
    flags: dict[str, Any] = {**SHARED_FLAGS, **(OWN_DATA_FLAGS if data else DRILL_FLAGS)}
    flags |= {"model_name_or_path": model, "train_data": as_name(data or DRILLS), "seed": seed, "columns": columns}
    flags |= {"max_steps": steps or flags["max_steps"], "max_train_samples": limit}
    baseline, adapter, report = (as_path(output) / f"demo-{name}" for name in ("baseline", "adapter", "report.html"))
    try:
        drawings: Drawings | None = Drawings(report)
    except HierPeftError as reason:
        drawings = None
        note(f"No report this time. {reason}")
    proves = data is None and _has_lean()
    arms = {
        "plain LoRA": Arm({**flags, "hierarchy_weight": 0, "output_dir": str(baseline)}, proves),
        f"λ = {weight}": Arm({**flags, "hierarchy_weight": weight, "output_dir": str(adapter)}, proves),
    }
    source = data or "the demo's drills"
    note(f"Training {model} on {source}, without and with the flow loss. This takes a few minutes.")
    plain, ours = run_side_by_side(arms)
    if data:
        note(*ours.notes)
    if drawings:
        drawings.of_analysis(beside(ours.analysis, plain.analysis, f"unseen theorems from {source}"))
    return {
        "baseline": _facts(plain),
        "hierarchy": _facts(ours),
        "weight": ours.weight,
        "suggestion": ours.suggestion,
        "proof": next(filter(None, ours.proofs or ()), None),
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


def _facts(result: ArmResult) -> dict[str, Any]:
    measures = {key: result.analysis[key] for key in ("lm_loss", "accuracy", "flow_loss")}
    proofs = result.proofs
    search = {} if proofs is None else {"theorems": len(proofs), "proved": sum(map(bool, proofs))}
    return {**measures, "unseen_steps": result.analysis["examples"], "seconds": result.seconds, **search}
