"""What the one line says of a run."""

import re
import warnings

import pytest
import transformers

from hier_peft import HierarchyWarning, add_hierarchy_loss
from hier_peft.regularizer.steering import Steering
from tests.regularizer.setups import ROWS, TOKENIZER, make_trainer
from tests.tiny import make_rows


@pytest.fixture
def train(tmp_path, capsys):
    """Returns our lines and our warnings."""

    def run(rows=ROWS, weight=0.1, **arguments):
        trainer = make_trainer(tmp_path, rows=rows, **arguments)
        add_hierarchy_loss(trainer, weight=weight)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            trainer.train()
        run.trainer = trainer
        lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("hier_peft: ")]
        return lines, [str(warning.message) for warning in said if warning.category is HierarchyWarning]

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_warning()
    yield run
    transformers.logging.set_verbosity(verbosity)


def test_a_run_that_works_says_two_lines_and_no_more(train, tmp_path):
    untrained = make_trainer(tmp_path)
    add_hierarchy_loss(untrained)
    true_before = untrained.evaluate(untrained.train_dataset)["eval_flow_loss"]
    (start, end), said = train(weight="auto", optim="adamw_torch", learning_rate=3e-3, num_train_epochs=30)
    assert start.endswith("λ = auto on the first 3 of 4 attention layers (L = 4, linear α), tagger 'auto'.")
    before, after = map(float, re.search(r"from about (\S+) to (\S+);", end).groups())
    assert before == pytest.approx(true_before, rel=0.3)
    assert after == pytest.approx(train.trainer.evaluate(train.trainer.train_dataset)["eval_flow_loss"], rel=0.5)
    assert end.endswith("it acted on 360 of 600 examples (60.0%).")
    assert said == []


def test_verbosity_error_silences_the_lines_and_not_the_warning(train):
    transformers.logging.set_verbosity_error()
    lines, said = train(max_steps=1)
    assert (lines, len(said)) == ([], 1)


@pytest.mark.parametrize(
    ("limited", "examples", "weight", "words"),
    [
        (
            2,
            8,
            0.1,
            'only 2 examples with a limited pair. Train for longer, and raise the weight or use weight="auto".',
        ),
        (27, 32, 1000, "only 27 examples with a limited pair. Train for longer."),
        (11, 16, "auto", 'weight="auto" never started'),
        (1, 32, "auto", "only 1 of 32 examples (3.1%). weight="),
        (28, 32, 0.1, "hardly moved"),
    ],
)
def test_a_run_in_which_the_loss_did_little_warns_once_with_the_fix(train, limited, examples, weight, words):
    rows = make_rows(TOKENIZER, examples, limited=lambda index: index < limited)
    lines, (warning,) = train(rows, weight, learning_rate=1e-6)
    assert words in warning
    assert f"acted on {limited} of {examples} examples" in lines[1]


def test_a_flow_that_fell_without_the_loss_is_not_credited_to_it():
    halved = Steering(limited_examples=99, start_lm_loss=3, start_flow=0.02, start_exposure=1)
    halved.recent_flow, halved.recent_exposure = 0.01, 1
    assert "perhaps by itself" in halved.shortfall(0.1)
    assert halved.shortfall(100.0) is None


def test_whole_proofs_are_told_to_extract(train):
    token_ids = TOKENIZER("import Std\ntheorem t (n : Nat) : n = n := by\n  simp at h ⊢")["input_ids"]
    lines, (warning,) = train([{"input_ids": token_ids, "labels": token_ids}] * 8)
    assert ("hier-peft extract DATA" in warning, "tagger" in warning) == (True, False)
    assert "was 0 before and after; it acted on 0 of 8 examples" in lines[1]


def test_a_baseline_is_called_one_and_draws_no_warning(train):
    (start, end), said = train(weight=0, max_steps=1)
    assert ("This is a baseline" in start, "was measured on 4 of 8" in end, said) == (True, True, [])


@pytest.mark.parametrize(
    ("flags", "evaluations"),
    [
        ([], 1),
        (["--eval_strategy", "steps", "--eval_steps", 2], 2),
        (["--eval_strategy", "steps", "--eval_steps", 2, "--save_steps", 2, "--load_best_model_at_end"], 2),
    ],
)
def test_a_recipe_ends_with_its_held_out_losses_evaluated_once(
    tmp_path, run_recipe, capsys, monkeypatch, flags, evaluations
):
    losses, evaluate = [], transformers.Trainer.evaluate

    def counted(*args, **kwargs):
        losses.append((metrics := evaluate(*args, **kwargs))["eval_loss"])
        return metrics

    monkeypatch.setattr(transformers.Trainer, "evaluate", counted)
    # The best checkpoint is then the earlier one, whose loss is higher.
    best = ["--greater_is_better", "true"] * ("--load_best_model_at_end" in flags)
    metrics = run_recipe("lora", tmp_path, "--max_steps", 4, *flags, *best)
    assert (len(losses), metrics["eval_loss"]) == (evaluations, losses[0 if best else -1])
    assert capsys.readouterr().out.endswith(
        f"held-out examples: LM loss {metrics['eval_loss']:.4g}, flow loss {metrics['eval_flow_loss']:.3g}.\n"
    )
