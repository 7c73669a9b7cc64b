"""Full fine-tunes that are broken off and resumed, of models whose saved names are not their modules'."""

import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, TrainerState

from tests.tiny import make_model

PYTHIA = "EleutherAI/pythia-14m"
# With more than ten experts, the order of their names is not that of their numbers.
TINY = {
    "mixtral": {"num_local_experts": 11},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "tie_word_embeddings": True},
    "granitemoe": {"num_local_experts": 4, "tie_word_embeddings": True},
}
ARCHITECTURES = [pytest.param("pythia", marks=pytest.mark.downloads), *TINY]
# The highest loss counts as the best, so that the best checkpoint is not the last.
SCHEDULE = {
    "max_steps": 2,
    "optim": "adamw_torch",
    "learning_rate": 1e-4,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0,
    "eval_strategy": "steps",
    "save_strategy": "steps",
    "eval_steps": 1,
    "save_steps": 1,
    "load_best_model_at_end": True,
    "greater_is_better": True,
}


def make_base(architecture, folder):
    """Returns the name by which it loads."""
    if architecture == "pythia":
        return PYTHIA
    make_model(architecture, **TINY[architecture]).save_pretrained(folder)
    return str(folder)


def load(name):
    model, report = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    return model


def assert_equal(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def as_if_killed(whole, killed):
    """What the run in `whole` would have left, had it been killed in its second step."""
    shutil.copytree(whole / "checkpoint-1", killed / "checkpoint-1")


def assert_every_weight_came_back(whole, resumed):
    last, best = load(whole / "checkpoint-2"), load(whole / "checkpoint-1")
    assert TrainerState.load_from_json(resumed / "checkpoint-2/trainer_state.json").best_global_step == 1
    # The control: any matrix that stayed behind would show.
    matrices = [name for name, value in best.named_parameters() if value.ndim > 1]
    assert not any(torch.equal(best.get_parameter(name), last.get_parameter(name)) for name in matrices)
    assert_equal(load(resumed / "checkpoint-2"), last)
    assert_equal(load(whole), best)
    assert_equal(load(resumed), best)
