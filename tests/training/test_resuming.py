"""A recipe that trains all weights gets every one of them back from its checkpoints."""

import signal

import pytest
from transformers import TrainerCallback

from hier_peft import HierPeftError, add_hierarchy_loss
from hier_peft.common.errors import Stopped
from hier_peft.training.run import Run
from tests.regularizer.broken_runs import SCHEDULE, assert_every_weight_came_back

pytestmark = pytest.mark.filterwarnings("ignore:The flow loss", "ignore:Training without")


class AtSecondStep(TrainerCallback):
    def __init__(self, action):
        self.action = action

    def on_optimizer_step(self, args, state, control, **kwargs):
        if state.global_step == 1:
            self.action()


def kill():
    raise SystemExit


@pytest.fixture
def train(tiny_base, steps_file):
    def train(folder, at_second_step=lambda: None, adds_loss=True, **changes):
        settings = {"model_name_or_path": tiny_base, "train_data": steps_file, "output_dir": folder}
        settings |= {"use_cpu": True, "disable_tqdm": True, "total_batch_size": 4, **SCHEDULE, **changes}
        run = Run("pythia_full", [f"--{name}={value}" for name, value in settings.items()])
        trainer = run.make_trainer(run.load_model())
        trainer.add_callback(AtSecondStep(at_second_step))
        if adds_loss:
            add_hierarchy_loss(trainer, run.hierarchy)
        return run.train(trainer)

    return train


@pytest.mark.parametrize("adds_loss", [True, False])
def test_a_killed_run_resumes_and_ends_with_the_best(tmp_path, train, adds_loss):
    train(tmp_path / "whole", adds_loss=adds_loss)
    with pytest.raises(SystemExit):
        train(tmp_path / "resumed", kill, adds_loss)
    train(tmp_path / "resumed", adds_loss=adds_loss, allow_changed_settings=not adds_loss)
    assert_every_weight_came_back(tmp_path / "whole", tmp_path / "resumed")


def test_a_checkpoint_with_no_optimizer_is_resumed_only_if_allowed(tmp_path, train):
    with pytest.raises(SystemExit):
        train(tmp_path, kill, save_only_model=True)
    with pytest.raises(HierPeftError, match="no optimizer state"):
        train(tmp_path, save_only_model=True)
    with pytest.warns(UserWarning, match="schedule start again"):
        train(tmp_path, save_only_model=True, allow_changed_settings=True)


def test_the_checkpoint_of_a_stopped_run_is_kept_beside_the_best(tmp_path, train):
    with pytest.raises(Stopped):
        train(tmp_path, lambda: signal.raise_signal(signal.SIGTERM), max_steps=3, save_total_limit=1)
    assert sorted(path.name for path in tmp_path.glob("checkpoint-*")) == ["checkpoint-1", "checkpoint-2"]
