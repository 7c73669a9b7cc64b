"""LoRA with the flow loss, on any causal LM.

python recipes/lora.py --model_name_or_path EleutherAI/pythia-70m --train_data steps.jsonl
python recipes/lora.py --preset deepseek-prover-v1.5 --train_data steps.jsonl
"""

from peft import get_peft_model

from hier_peft import add_hierarchy_loss
from hier_peft.training.job import run_recipe
from hier_peft.training.recipes import LORA
from hier_peft.training.run import Run


def train(run: Run) -> dict[str, float]:
    model = get_peft_model(run.load_model(), run.lora_config())
    trainer = run.make_trainer(model)
    add_hierarchy_loss(trainer, run.hierarchy)
    return run.train(trainer)


if __name__ == "__main__":
    run_recipe(LORA, train, __doc__)
