"""GRPO with the flow loss: LoRA on the model's own proofs of statements, which Lean judges. It needs TRL and Lean.

python recipes/grpo.py --model_name_or_path runs/mine --train_data statements.jsonl --output_dir runs/second
"""

from typing import TYPE_CHECKING

from peft import get_peft_model

from hier_peft import add_hierarchy_loss
from hier_peft.training.job import run_recipe
from hier_peft.training.recipes import GRPO

if TYPE_CHECKING:  # Without TRL, the run says how to install it.
    from hier_peft.training.policies.grpo import GrpoRun


def train(run: "GrpoRun") -> dict[str, float]:
    model = get_peft_model(run.load_model(), run.lora_config())
    with run.lean_reward() as reward:
        trainer = run.make_trainer(model, reward)
        add_hierarchy_loss(trainer, run.hierarchy)
        return run.train(trainer)


if __name__ == "__main__":
    run_recipe(GRPO, train, __doc__)
