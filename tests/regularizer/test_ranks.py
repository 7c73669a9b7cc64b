"""Two real CPU ranks. Each strategy has processes of its own, since DeepSpeed's state leaks."""

import json

import pytest
from safetensors.torch import load_file

from tests.launching import on_two_ranks, run_python
from tests.regularizer.setups import assert_expected_logs, assert_expected_weights, expected_run
from tests.tiny import make_model

pytestmark = pytest.mark.ranks


@pytest.mark.parametrize(
    ("strategy", "wrapper", "zero_stage", "is_partitioned"),
    [
        ("ddp", "DistributedDataParallel", None, False),
        ("zero2", "DeepSpeedEngine", 2, False),
        ("zero3", "DeepSpeedEngine", 3, True),
        ("fsdp2", "FSDPLlamaForCausalLM", None, True),
    ],
)
def test_same_update(tmp_path, strategy, wrapper, zero_stage, is_partitioned):
    make_model().save_pretrained(tmp_path / "start")
    run_python(*on_two_ranks(), "-m", "tests.regularizer.rank_worker", strategy, tmp_path)
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    # What weight="auto" would use is worked out in every run, and must not differ between ranks.
    assert results[0]["steering"] == results[1]["steering"]
    assert results[0]["steering"]["auto_weight"] > 1
    for rank, facts in enumerate(results):
        assert [facts[key] for key in ("ranks", "wrapper", "zero_stage")] == [2, wrapper, zero_stage]
        assert facts["is_partitioned"] == is_partitioned
        assert_expected_weights(load_file(tmp_path / f"{rank}.safetensors"))
        assert_expected_logs(facts["log_history"])
        # Seven examples in batches of three on two ranks: five repeats must not count.
        assert facts["eval_flow_loss"] == pytest.approx(expected_run()[2], rel=1e-4)
