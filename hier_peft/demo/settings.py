"""What the demo trains, and what comes back from each of its two processes. It imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

DRILLS = Path(__file__).parent.parent / "demo_data" / "drills.jsonl.gz"
MODEL = "EleutherAI/pythia-14m"

# Long enough for both models to converge. Before that, the seed decides far more than the loss does.
DRILL_FLAGS = {"max_steps": 800, "per_device_train_batch_size": 8, "eval_fraction": 0.05}
# Real steps are several times as long, and no run of minutes converges on them.
OWN_DATA_FLAGS = {"max_steps": 150, "per_device_train_batch_size": 4, "eval_fraction": 0.15, "max_eval_samples": 120}
SHARED_FLAGS = {"save_strategy": "no", "disable_tqdm": False, "overwrite_output_dir": True, "dtype": "float32"}


@dataclass(frozen=True)
class Arm:
    """The LoRA recipe's settings, and whether Lean is there to prove the unseen theorems afterwards."""

    flags: dict[str, Any]
    proves: bool


@dataclass
class ArmResult:
    analysis: dict[str, Any]
    seconds: float
    notes: list[str]
    weight: float | str
    suggestion: dict[str, Any] | None
    proofs: list[str | None] | None
    """For each unseen theorem, its proof as a whole file, or None if none was found."""
