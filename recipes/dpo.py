"""DPO with the flow loss: LoRA on preference pairs, such as those of `hier-peft prove --pairs`. It needs TRL.

python recipes/dpo.py --model_name_or_path runs/mine --train_data proofs/mine --output_dir runs/second
"""

from peft import get_peft_model

from hier_peft import add_hierarchy_loss
from hier_peft.training.job import run_recipe
from hier_peft.training.recipes import DPO
from hier_peft.training.run import Run


def train(run: Run) -> dict[str, float]:
    model = get_peft_model(run.load_model(), run.lora_config())
    trainer = run.make_trainer(model)
    add_hierarchy_loss(trainer, run.hierarchy)
    return run.train(trainer)


if __name__ == "__main__":
    run_recipe(DPO, train, __doc__)
