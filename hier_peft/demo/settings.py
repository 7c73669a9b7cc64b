"""What the demo trains."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from hier_peft.common.files import as_name
from hier_peft.common.settings import Count, Option, Settings

DRILLS = Path(__file__).parent.parent / "demo_data" / "drills.jsonl.gz"

# Long enough for both models to converge. Before that, the seed decides far more than the loss does.
DRILL_FLAGS = {"max_steps": 800, "per_device_train_batch_size": 8, "eval_fraction": 0.05}
# Real steps are several times as long, and no run of minutes converges on them.
OWN_DATA_FLAGS = {"max_steps": 150, "per_device_train_batch_size": 4, "eval_fraction": 0.15, "max_eval_samples": 120}
SHARED_FLAGS = {"save_strategy": "no", "disable_tqdm": False, "overwrite_output_dir": True, "dtype": "float32"}


_STEPS_HELP = f"In each run. Default: {DRILL_FLAGS['max_steps']}, or {OWN_DATA_FLAGS['max_steps']} with --data."


@dataclass(frozen=True)
class DemoSettings(Settings):
    data: Annotated[str | None, Option("Your own proof steps, in place of ours.", metavar="FILE")] = None
    model: Annotated[str, Option("A hub name or a folder.")] = "EleutherAI/pythia-14m"
    steps: Annotated[Count | None, Option(_STEPS_HELP)] = None
    weight: Annotated[str, Option("λ, or auto.")] = "auto"
    output: Annotated[Path, Option("The demo-* entries of this folder are replaced.")] = Path("runs")
    seed: Annotated[int, Option("Picks the unseen theorems, the first weights and the order.")] = 0
    columns: Annotated[list[str] | None, Option("Your columns by role, as in ROLE=COLUMN,ROLE=COLUMN.")] = None
    limit: Annotated[Count | None, Option("Train on a random sample of this many examples.")] = None

    def recipe_flags(self, weight: float | str, output: Path) -> dict[str, Any]:
        flags: dict[str, Any] = {**SHARED_FLAGS, **(OWN_DATA_FLAGS if self.data else DRILL_FLAGS)}
        return flags | {
            "model_name_or_path": self.model,
            "train_data": as_name(self.data or DRILLS),
            "seed": self.seed,
            "columns": self.columns,
            "max_steps": self.steps or flags["max_steps"],
            "max_train_samples": self.limit,
            "hierarchy_weight": weight,
            "output_dir": str(output),
        }
