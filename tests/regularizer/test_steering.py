import random
import warnings

import pytest

from hier_peft import HierPeftError, add_hierarchy_loss
from hier_peft.regularizer.meters import Totals
from hier_peft.regularizer.steering import Steering
from tests.regularizer.setups import make_trainer

FORMAT_1 = """{"format_version": 1, "auto_weight": 30.0, "limited_examples": 40, "start_lm_loss": 9.0,
"start_flow": 0.02, "start_exposure": 0.04, "recent_flow": 0.01, "recent_exposure": 0.08}"""


def simulate(steps, respond, limited_share=0.3, scale=1.0):
    """A model whose flow follows `respond(λ)` with a lag, on steps whose exposure varies a hundredfold."""
    rng, steering, remaining, weights = random.Random(0), Steering(), 1.0, []
    for step in range(1, steps + 1):
        limited = sum(rng.random() < limited_share for _ in range(4))
        exposure = sum(rng.lognormvariate(0, 1.2) for _ in range(limited)) * scale / 100
        flow = exposure * remaining * rng.lognormvariate(0, 0.2)
        steering.update(Totals(3.0, flow, exposure, 4, limited, 1), step, steps)
        remaining += 0.15 * (respond(steering.auto_weight * scale) - remaining) * bool(limited)
        weights.append(steering.auto_weight * scale)
    return remaining, weights


@pytest.mark.parametrize(
    ("steps", "limited_share", "scale"), [(150, 0.3, 1), (2000, 0.3, 1), (2000, 0.03, 1), (2000, 0.3, 50)]
)
def test_it_finds_the_weight_whatever_the_run(steps, limited_share, scale):
    remaining, weights = simulate(steps, lambda weight: 1 / (1 + weight / 5), limited_share, scale)
    assert 0.05 < remaining < 0.13
    last = weights[-steps // 10 :]
    assert max(last) < 1.5 * min(last)


def test_it_is_bounded_when_the_flow_will_not_move():
    _, weights = simulate(5000, lambda weight: 1.0)
    assert weights[-1] == weights[-2000] < 1000


def test_steps_with_nothing_to_learn_from_change_nothing(tmp_path):
    (tmp_path / "hierarchy_state.json").write_text(FORMAT_1)
    steering = Steering.load(tmp_path)
    assert (steering.auto_weight, steering.remaining) == (30, pytest.approx(0.25))
    for step in (Totals(lm_loss=3.0, examples=8), Totals(float("nan"), 1.0, 1.0, 8, 2)):
        steering.update(step, 50, 100)
    assert steering == Steering.load(tmp_path)
    (tmp_path / "hierarchy_state.json").write_text(FORMAT_1.replace('version": 1', 'version": 2'))
    with pytest.raises(HierPeftError, match=r"hierarchy_state\.json.*upgrade"):
        Steering.load(tmp_path)


def test_auto_says_when_it_ends_far_from_its_aim():
    def ending_at(share):
        return Steering(400, limited_examples=99, start_flow=1, start_exposure=1, recent_flow=share, recent_exposure=1)

    assert "missed its aim of 8%: it is at about 45%" in ending_at(0.45).shortfall("auto")
    assert ending_at(0.12).shortfall("auto") is None
    assert ending_at(0.45).shortfall(10.0) is None


@pytest.mark.parametrize("weight", ["auto", 0.001])
def test_in_training(tmp_path, weight):
    learning_rate = 1e-2 if weight == "auto" else 1e-4
    trainer = make_trainer(tmp_path, optim="adamw_torch", learning_rate=learning_rate, max_steps=40)
    add_hierarchy_loss(trainer, weight=weight)
    before = trainer.evaluate()["eval_flow_loss"]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        trainer.train()
    logged = [entry["hierarchy_weight"] for entry in trainer.state.log_history if "hierarchy_weight" in entry]
    assert len(logged) == (40 if weight == "auto" else 0)
    assert (trainer.evaluate()["eval_flow_loss"] < 0.3 * before) == (weight == "auto")
    assert sum("hardly moved" in str(warning.message) for warning in said) == (weight != "auto")
