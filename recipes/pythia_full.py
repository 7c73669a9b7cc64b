"""The paper's run: all the weights of Pythia-2.8B, on LeanDojo Benchmark 4, with DeepSpeed ZeRO-3.

    python recipes/pythia_full.py
    python recipes/pythia_full.py --preset baseline --output_dir runs/baseline
    torchrun --nnodes 2 --nproc_per_node 8 --rdzv_backend c10d --rdzv_endpoint HOST recipes/pythia_full.py

Run bare, it downloads the data and uses every visible GPU.
"""

from hier_peft import add_hierarchy_loss
from hier_peft.training.job import run_recipe
from hier_peft.training.recipes import PYTHIA_FULL
from hier_peft.training.run import Run


def train(run: Run) -> dict[str, float]:
    trainer = run.make_trainer(run.load_model())
    add_hierarchy_loss(trainer, run.hierarchy)
    return run.train(trainer)


if __name__ == "__main__":
    run_recipe(PYTHIA_FULL, train, __doc__)
