"""QLoRA with the flow loss: LoRA over a base model in 4 bits (NF4). It needs bitsandbytes.

python recipes/qlora.py --preset deepseek-prover-v2-7b --train_data steps.jsonl
"""

from peft import get_peft_model, prepare_model_for_kbit_training
from transformers import BitsAndBytesConfig

from hier_peft import add_hierarchy_loss
from hier_peft.training.job import run_recipe
from hier_peft.training.recipes import QLORA
from hier_peft.training.run import Run


def train(run: Run) -> dict[str, float]:
    four_bits = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=run.dtype,
    )
    model = run.load_model(quantization_config=four_bits, device_map={"": run.args.device})
    # The Trainer turns checkpointing on if the settings ask for it.
    model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    model = get_peft_model(model, run.lora_config())
    trainer = run.make_trainer(model)
    add_hierarchy_loss(trainer, run.hierarchy)
    return run.train(trainer)


if __name__ == "__main__":
    run_recipe(QLORA, train, __doc__)
