"""What a trainer with our line loads from a checkpoint is whole, or it is an error."""

import functools
import json
import re
import shutil

import pytest
import torch
from peft import LoraConfig, PromptEncoderConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import Trainer, TrainerCallback

from hier_peft import HierarchyWarning, HierPeftError, add_hierarchy_loss
from tests.launching import on_two_ranks, run_python
from tests.regularizer.broken_runs import (
    ARCHITECTURES,
    SCHEDULE,
    TINY,
    as_if_killed,
    assert_equal,
    assert_every_weight_came_back,
    load,
    make_base,
)
from tests.regularizer.setups import EVAL_ROWS, make_lora, make_trainer
from tests.tiny import make_model

pytestmark = pytest.mark.filterwarnings("ignore:The flow loss")


class Killer(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 2:
            raise SystemExit


def prepare(folder, model, weight=0, **arguments):
    options = {"eval_dataset": EVAL_ROWS[:2]}
    trainer = make_trainer(folder, model, trainer_options=options, **SCHEDULE | arguments)
    add_hierarchy_loss(trainer, weight=weight)
    return trainer


def train(folder, model, resume=False, **arguments):
    trainer = prepare(folder, model, **arguments)
    trainer.train(resume_from_checkpoint=resume)
    trainer.save_model()
    return trainer


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_killed_full_fine_tune_resumes_and_ends_with_the_best(tmp_path, architecture):
    base = make_base(architecture, tmp_path / "base")
    train(tmp_path / "whole", load(base), weight=1)
    killed = prepare(tmp_path / "resumed", load(base), weight=1)
    killed.add_callback(Killer)
    with pytest.raises(SystemExit):
        killed.train()
    train(tmp_path / "resumed", load(base), resume=True, weight=1)
    assert_every_weight_came_back(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.ranks
@pytest.mark.parametrize(
    ("strategy", "architectures", "facts"),
    [
        ("ddp", ["mixtral"], ["DistributedDataParallel", False]),
        pytest.param("zero3", ["pythia", *TINY], ["DeepSpeedEngine", True], marks=pytest.mark.downloads),
    ],
    ids=["ddp", "zero3"],
)
def test_the_same_on_two_ranks(tmp_path, strategy, architectures, facts):
    folders = [tmp_path / architecture for architecture in architectures]
    for folder in folders:
        make_base(folder.name, folder / "base")
    run_python(*on_two_ranks(), "-m", "tests.regularizer.resuming_worker", strategy, *folders)
    for folder in folders:
        assert json.loads((folder / "resumed/facts.json").read_text()) == facts
        assert_every_weight_came_back(folder / "whole", folder / "resumed")


@pytest.mark.ranks
def test_an_adapter_under_zero3_gets_its_new_tokens_back_and_must_fit(tmp_path):
    make_model().save_pretrained(tmp_path / "base")
    run_python(*on_two_ranks(), "-m", "tests.regularizer.sharded_adapter_worker", tmp_path)
    whole, resumed = (load_file(tmp_path / run / "adapter_model.safetensors") for run in ("whole", "resumed"))
    assert "base_model.model.lm_head.weight" in whole
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert re.search("lacks 8 .*k_proj.* no place for 8 .*v_proj", (tmp_path / "refusal.txt").read_text())


def test_experts_that_lie_in_several_shards_come_back(tmp_path):
    model = make_model("mixtral", **TINY["mixtral"])
    model.save_pretrained = functools.partial(model.save_pretrained, max_shard_size="100KB")
    train(tmp_path / "whole", model)
    assert len(list(tmp_path.glob("whole/checkpoint-1/model-*.safetensors"))) > 4
    as_if_killed(tmp_path / "whole", tmp_path / "resumed")
    train(tmp_path / "resumed", make_model("mixtral", seed=1, **TINY["mixtral"]), resume=True)
    assert_every_weight_came_back(tmp_path / "whole", tmp_path / "resumed")


def test_a_subclass_restores_its_own_state_too(tmp_path):
    class Averaging(Trainer):
        def _load_best_model(self):
            super()._load_best_model()
            self.restored = True

    trainer = make_trainer(tmp_path, make_model("gpt_neox"), **SCHEDULE)
    trainer.__class__ = Averaging
    add_hierarchy_loss(trainer)
    trainer.train()
    assert trainer.restored
    assert_equal(trainer.model, load(tmp_path / "checkpoint-1"))


def test_a_model_that_was_compiled_beforehand_ends_with_the_best(tmp_path):
    model = make_model("gpt_neox")
    options = {"model": torch.compile(model, backend="eager")}
    arguments = SCHEDULE | {"remove_unused_columns": False, "label_names": ["labels"]}
    trainer = make_trainer(tmp_path, trainer_options=options, **arguments)
    add_hierarchy_loss(trainer)
    with torch.compiler.set_stance("force_eager"):  # Only the wrapper's names matter here.
        trainer.train()
    saved = load_file(tmp_path / "checkpoint-1/model.safetensors")
    (head,) = (value for key, value in saved.items() if key.endswith(("lm_head.weight", "embed_out.weight")))
    assert torch.equal(model.lm_head.weight, head)


@pytest.mark.parametrize("save_only_model", [False, True])
def test_the_card_has_the_loss_of_the_saved_weights(tmp_path, save_only_model):
    trainer = train(tmp_path, make_model("gpt_neox"), learning_rate=1e-2, save_only_model=save_only_model)
    on_card = re.search(r"LM loss, last evaluation \| (\S+)", (tmp_path / "README.md").read_text())[1]
    assert trainer.state.best_global_step == 1
    assert on_card == f"{prepare(tmp_path / 'again', load(tmp_path)).evaluate()['eval_loss']:.4g}"


def test_the_card_of_a_run_that_extends_a_result_has_its_own_losses(tmp_path):
    train(tmp_path / "first", make_model()).save_state()
    with pytest.warns(HierarchyWarning, match="no optimizer state"):
        train(tmp_path / "second", make_model(), resume=str(tmp_path / "first"), max_steps=3)
    assert "| Steps | 3 |" in (tmp_path / "second/checkpoint-3/README.md").read_text()


def with_named_adapter(beside_default):
    config = LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model = get_peft_model(make_model(), config, "tactics")
    if beside_default:
        model.add_adapter("default", LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
        model.set_adapter("tactics")
    return model


def with_transformers_adapter():
    model = make_model()
    model.add_adapter(LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False), "tactics")
    return model


ADAPTED = {
    "named": lambda: with_named_adapter(beside_default=False),
    "beside the default": lambda: with_named_adapter(beside_default=True),
    "added by transformers": with_transformers_adapter,
    "with the head": lambda: get_peft_model(make_model("gpt_neox"), LoraConfig(modules_to_save=["lm_head"])),
    "prompt": lambda: get_peft_model(make_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
}


@pytest.mark.parametrize("kind", ADAPTED)
def test_an_adapter_resumes_and_ends_with_the_best(tmp_path, kind):
    class Recorder(TrainerCallback):
        def on_save(self, args, state, control, model, **kwargs):
            at_step.append({name: value.clone() for name, value in model.state_dict().items()})

    at_step, results = [], []
    for run in ("whole", "resumed"):
        if run == "resumed":
            as_if_killed(tmp_path / "whole", tmp_path / "resumed")
        trainer = prepare(tmp_path / run, ADAPTED[kind](), metric_for_best_model="rank", label_names=["labels"])
        trainer.compute_metrics = lambda _, trainer=trainer: {"rank": -trainer.state.global_step}
        trainer.add_callback(Recorder)
        trainer.train(resume_from_checkpoint=run == "resumed")
        results.append(trainer.model.state_dict())
    best, last, last_after_resuming = at_step
    assert any(not torch.equal(best[name], last[name]) for name in best)
    torch.testing.assert_close([*results, last_after_resuming], [best, best, last], rtol=0, atol=0)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    train(folder / "full", make_model(), max_steps=1)
    train(folder / "lora", make_lora(target_modules=["q_proj", "v_proj"]), max_steps=1)
    return folder


def with_trained_norm():
    model = make_lora(target_modules=["q_proj", "v_proj"])
    model.get_base_model().model.norm.requires_grad_()
    return model


@pytest.mark.parametrize(
    ("kind", "make", "named"),
    [
        ("full", lambda: make_model(num_hidden_layers=5), "lacks 9 .* model.layers.4"),
        ("full", lambda: make_model(tie_word_embeddings=True), "no place for 1 .* lm_head"),
        ("full", lambda: make_model(intermediate_size=40), "size mismatch"),
        ("full", make_lora, "lacks .*lora_A"),
        ("lora", make_model, "no weights for this model"),
        ("lora", lambda: make_lora(target_modules=["q_proj"]), "no place for 8 .*v_proj"),
        ("lora", lambda: make_lora(target_modules=["q_proj", "k_proj", "v_proj"]), "lacks 8 .*k_proj"),
        ("lora", with_trained_norm, "lacks 1 .*norm.*modules_to_save"),
    ],
)
def test_the_checkpoint_of_another_model_is_refused(tmp_path, checkpoints, kind, make, named):
    with pytest.raises(HierPeftError, match=named):
        train(tmp_path, make(), resume=str(checkpoints / kind / "checkpoint-1"))


def test_a_checkpoint_may_lack_only_frozen_weights(tmp_path, checkpoints):
    checkpoint = shutil.copytree(checkpoints / "full/checkpoint-1", tmp_path / "checkpoint-1")
    (checkpoint / "optimizer.pt").unlink()
    saved = load_file(checkpoint / "model.safetensors")
    del saved["lm_head.weight"]
    save_file(saved, checkpoint / "model.safetensors")
    with pytest.raises(HierPeftError, match=r"lacks 1 .* lm_head"):
        train(tmp_path, make_model(), resume=True)
    model = make_model()
    model.lm_head.requires_grad_(False)
    with pytest.warns(HierarchyWarning, match="no optimizer state"):
        assert train(tmp_path, model, resume=True).state.global_step == 2


def test_an_adapter_that_peft_saves_in_part_is_refused(tmp_path):
    config = PromptEncoderConfig(task_type="CAUSAL_LM", num_virtual_tokens=2, encoder_hidden_size=8)
    with pytest.raises(HierPeftError, match=r"lacks .*mlp_head"):
        train(tmp_path, get_peft_model(make_model(), config))


def test_a_best_checkpoint_whose_weights_are_gone_is_an_error(tmp_path):
    class Tidier(TrainerCallback):
        def on_save(self, *args, **kwargs):
            (tmp_path / "checkpoint-1/model.safetensors").unlink(missing_ok=True)

    trainer = prepare(tmp_path, make_model())
    trainer.add_callback(Tidier)
    with pytest.raises(HierPeftError, match="checkpoint-1 has no weights"):
        trainer.train()
