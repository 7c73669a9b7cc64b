"""The DPO recipe's likelihood term, and its report on the chosen answers."""

import json
import signal
from pathlib import Path
from statistics import fmean

import pytest
import torch

import hier_peft
from hier_peft import HierPeftError
from hier_peft.training.policies.dpo import PairTrainer
from tests.data.samples import write_rows
from tests.regularizer.setups import distance
from tests.tiny import make_steps
from tests.training.policies.test_loop import adapter_in

pytestmark = pytest.mark.filterwarnings("ignore:The flow loss")
STEPS = make_steps(24)


@pytest.fixture(scope="module")
def flags(tiny_base, tmp_path_factory):
    """An adapter that has learnt the steps, and pairs in which a step that is chosen here is rejected there."""
    folder = tmp_path_factory.mktemp("dpo")
    steps, pairs = write_rows(folder / "steps.jsonl", STEPS), folder / "pairs.jsonl"
    settings = {"max_steps": 30, "learning_rate": 1e-2, "eval_fraction": 0, "hierarchy_weight": 0}
    start = hier_peft.train("lora", model=tiny_base, train_data=steps, output=folder / "start", **settings)
    rows = [
        {"prompt": f"[GOAL]{step['state']}[PROOFSTEP]", "chosen": step["tactic"], "rejected": step["tactic"] + ending}
        for step in STEPS
        for ending in (" h1", " at h0")
    ]
    write_rows(pairs, rows)
    return {"model": start, "train_data": pairs, "max_steps": 6, "learning_rate": 2e-3, "eval_fraction": 0}


def results_in(folder):
    return json.loads(Path(folder, "all_results.json").read_text())


def log_probabilities(folder):
    """Of the chosen answers, by the saved model's own loss."""
    prover, sums = hier_peft.load_prover(folder), []
    for step in STEPS:
        prompt = prover.tokenizer.encode(f"[GOAL]{step['state']}[PROOFSTEP]")
        answer = [*prover.tokenizer.encode(step["tactic"]), prover.tokenizer.eos_token_id]
        labels = torch.tensor([[-100] * len(prompt) + answer])
        with torch.no_grad():
            sums.append(
                -prover.model(input_ids=torch.tensor([prompt + answer]), labels=labels).loss.item() * len(answer)
            )
    return sums


def test_the_default_round_keeps_the_chosen_answers_and_the_report_is_true(flags, tmp_path, capsys):
    before = log_probabilities(flags["model"])
    for name, loss, falls in (("default", {}, False), ("plain", {"loss_type": "sigmoid"}, True)):
        folder = hier_peft.train("dpo", output=tmp_path / name, **loss, **flags)
        after, results, said = log_probabilities(folder), results_in(folder), capsys.readouterr().out
        assert (fmean(after) < fmean(before)) == falls
        reported = results["train_chosen_logp_before"], results["train_chosen_logp_after"]
        assert reported == pytest.approx((fmean(before), fmean(after)), rel=1e-4)
        fallen = sum(new < old for old, new in zip(before, after, strict=True))
        assert (results["train_chosen_answers"], results["train_chosen_answers_fallen"]) == (len(STEPS), fallen)
        assert f"{fallen} of {len(STEPS)} answers" in said
        assert ("less likely" in said) == falls


def test_a_run_that_began_without_the_likelihood_term_resumes_without_it(flags, tmp_path, monkeypatch):
    whole = hier_peft.train("dpo", output=tmp_path / "whole", loss_type="sigmoid", **flags)
    take_step = PairTrainer.training_step
    with monkeypatch.context() as patch:
        patch.setattr(
            PairTrainer, "training_step", lambda *args: signal.raise_signal(signal.SIGINT) or take_step(*args)
        )
        with pytest.raises(KeyboardInterrupt):
            hier_peft.train("dpo", output=tmp_path / "parts", loss_type="sigmoid", **flags)
    with pytest.raises(HierPeftError, match="loss_weights was"):
        hier_peft.train("dpo", output=tmp_path / "parts", loss_type="sigmoid", loss_weights=2, **flags)
    resumed = hier_peft.train("dpo", output=tmp_path / "parts", **flags)
    assert distance(adapter_in(resumed), adapter_in(whole)) < 1e-6
    for key in ("train_chosen_logp_before", "train_chosen_logp_after"):
        assert results_in(resumed)[key] == pytest.approx(results_in(whole)[key])
