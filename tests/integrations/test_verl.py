"""`compute_score`, by itself and under verl's own reward workers on a local Ray.

verl cannot be installed beside the full package, so the second needs its own environment: see docs/development.md.
"""

import time
from pathlib import Path

import psutil
import pytest

from hier_peft import HierPeftError, LeanReward
from hier_peft.integrations import verl as integration
from hier_peft.integrations.verl import compute_score

pytestmark = pytest.mark.lean
STATEMENT, HEADER = "theorem t (a : Nat) : a ≤ twice a := by", "def twice (a : Nat) := a + a"
RIGHT, WRONG = "```lean4\nunfold twice\nomega\n```", "```lean4\nrfl\n```"


@pytest.fixture(autouse=True)
def rewards(monkeypatch):
    monkeypatch.setattr(integration, "_rewards", kept := {})
    yield kept
    for reward in kept.values():
        reward.close()


@pytest.mark.parametrize(
    ("ground_truth", "extra_info"),
    [
        (f"{HEADER}\n{STATEMENT}", None),
        (STATEMENT, {"header": HEADER, "index": 3, "formal_statement": None}),
        ({"formal_statement": STATEMENT, "header": HEADER}, {"header": None}),
        ("42", {"formal_statement": STATEMENT, "header": HEADER}),
    ],
)
def test_where_a_row_may_have_its_statement(ground_truth, extra_info, rewards):
    right, wrong = (
        compute_score("lean", answer, ground_truth, extra_info, reward_router_address=None) for answer in (RIGHT, WRONG)
    )
    assert right == {"score": 1, "acc": 1, "failure": "", "message": ""}
    assert (wrong.keys(), wrong["score"], wrong["failure"], len(rewards)) == (right.keys(), 0, "error", 1)


def test_a_row_of_another_task_and_an_unknown_setting_are_errors():
    with pytest.raises(HierPeftError, match=r"'gsm8k' has no Lean theorem.*42"):
        compute_score("gsm8k", "42", "42", {})
    with pytest.raises(HierPeftError, match="Unknown setting worker"):
        compute_score("lean", RIGHT, STATEMENT, {}, worker=2)


def test_a_setting_can_say_that_the_template_opens_the_reasoning():
    replies = RIGHT, f"So.</think>{RIGHT}"
    scores = [compute_score("lean", one, STATEMENT, {"header": HEADER}, starts_in_reasoning=True) for one in replies]
    assert [one["score"] for one in scores] == [0, 1]


def verl_batch(tokenizer, rows, length):
    """Each row is a prompt, a reply and a statement. verl pads prompts on the left, and replies on the right."""
    import numpy
    import torch
    from verl import DataProto

    prompts, replies, statements = map(list, zip(*rows, strict=True))
    prompts = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    replies = tokenizer(replies, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    mask = torch.cat([prompts.attention_mask, replies.attention_mask], 1)
    columns = {
        "data_source": ["lean"] * len(rows),
        "reward_model": [{"ground_truth": statement} for statement in statements],
        "extra_info": [{"header": HEADER} for _ in rows],
    }
    return DataProto.from_dict(
        {"prompts": prompts.input_ids, "responses": replies.input_ids, "attention_mask": mask},
        {name: numpy.array(values, dtype=object) for name, values in columns.items()},
    )


def settings_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/reward.md").read_text()
    return [word for word in page.split() if word.lstrip("+").startswith("reward.") and "=" in word and "(" not in word]


@pytest.mark.parametrize("has_our_manager", [True, False])
def test_four_ray_workers_give_the_verdicts_of_one_caller_and_leave_no_process(tmp_path, has_our_manager):
    pytest.importorskip("verl")
    import hydra
    import ray
    from verl.experimental.reward_loop import RewardLoopManager

    from tests.tiny import make_tokenizer

    tokenizer, length = make_tokenizer(), 60
    tokenizer.save_pretrained(tmp_path)
    statements = [STATEMENT.replace(" t ", f" t{number} ") for number in range(8)]
    rows = [("Prove it.", f"{answer}<eos>", one) for one in statements for answer in (RIGHT, WRONG, "sorry", "exact (")]
    with LeanReward(workers=1) as reward:
        alone = reward.verdicts(
            completions=[row[1].removesuffix("<eos>") for row in rows],
            statement=[row[2] for row in rows],
            header=HEADER,
        )
    special = [
        ("Prove it.", RIGHT + " And so on" * length, STATEMENT),
        ("Prove it.<think>\n", f"{RIGHT}<eos>", STATEMENT),
        ("Prove it.<think>\n", f"</think>{RIGHT}<eos>", STATEMENT),
    ]
    settings = [one for one in settings_in_the_manual() if "project" not in one and "workers" not in one]
    settings = [one for one in settings if has_our_manager or "reward_manager" not in one]
    settings += [f"actor_rollout_ref.model.path={tmp_path}", f"data.max_response_length={length}"]
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", [*settings, "reward.num_workers=4"])
    ray.init(address="local", num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        scored = (manager := RewardLoopManager(config)).compute_rm_score(verl_batch(tokenizer, rows + special, length))
        children = psutil.Process().children(recursive=True)
        leans = [child for child in children if child.name().startswith("hier-peft-lean")]
        assert len({lean.ppid() for lean in leans}) == len(manager.reward_loop_workers) == 4
        assert len(leans) <= 4 * integration.DEFAULT_WORKERS
    finally:
        ray.shutdown()
    scores, columns = scored.batch["rm_scores"].sum(1).tolist(), scored.non_tensor_batch
    told = list(zip(scores, columns["failure"], columns["message"], strict=True))[: len(rows)]
    assert told == [(float(one.proved), one.failure or "", one.message or "") for one in alone]
    assert (sum(scores[: len(rows)]), scores[len(rows) :]) == (8, [0, 0, 1] if has_our_manager else [1, 1, 1])
    for _ in range(100):
        if not (leans := [lean for lean in leans if lean.is_running() and lean.status() != psutil.STATUS_ZOMBIE]):
            break
        time.sleep(0.1)
    assert leans == []
