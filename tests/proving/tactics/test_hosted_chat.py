"""`fill --chat` against mocks with the habits of hosted services. Each must give a diff and a true report."""

import subprocess
import time
from pathlib import Path

import pytest

import hier_peft
from hier_peft.lean import find_toolchain
from tests.lean.stock import stock_lean
from tests.proving.filling.test_fill import in_own_folder, statuses  # noqa: F401
from tests.proving.tactics.serving import DROP, HANG, serving
from tests.proving.tactics.test_chat import says

pytestmark = pytest.mark.lean
TEXT = "".join(f"theorem t{number} : {number} = {number} := sorry\n" for number in (11, 22, 33))
RIGHT = says("```lean4\nrfl\n```")


def fill(for_second, later=RIGHT, models=None, **options):
    """`for_second` are the server's answers, in turn, to the second hole."""
    Path("A.lean").write_text(TEXT)
    answers = iter(for_second)

    def answer(body):
        goal = body["messages"][0]["content"].rpartition("⊢ ")[2]
        return next(answers, RIGHT) if goal.startswith("22") else RIGHT if goal.startswith("11") else later

    with serving(answer, models) as (url, requests):
        settings = {"model": "m", "lookup": False, "automation": False, "output": "run", "workers": 1} | options
        outcome = hier_peft.fill("A.lean", server=url, chat=True, **settings)
    if outcome.diff:
        subprocess.run(["git", "apply"], input=outcome.diff.encode(), check=True)
    status, said = stock_lean(find_toolchain(), Path("A.lean").read_text())
    assert (status, said.count("declaration uses")) == (0, 3 - outcome.count("proved"))
    return outcome, requests


@pytest.mark.parametrize("listed", ["models/m", "m:other"])
def test_a_name_that_is_not_listed_is_sent(listed):
    outcome, requests = fill([], models=[{"id": listed}])
    assert (outcome.count("proved"), requests[0]["model"]) == (3, "m")


def test_a_server_that_answers_for_any_name_must_list_it():
    outcome, requests = fill([], models=[{"id": "base", "owned_by": "sglang"}])
    assert (requests, ["has no model 'm'" in error for error in outcome.errors]) == ([], [True])


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks():
    limits = [(429, {"error": {"details": [{"retryDelay": "2.5s"}]}}), (429, b"", {"Retry-After": "2.5"})]
    start = time.monotonic()
    outcome, requests = fill(limits, server_retries=0)
    assert (outcome.count("proved"), len(requests), outcome.errors, time.monotonic() - start > 5) == (3, 5, [], True)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {"error": {"code": "content_filter"}}), "content_filter"),
        ((403, {"error": {"message": "Your input was flagged"}}), "flagged"),
        ((400, b"maximum context length is 9"), "too long"),
        ((200, {"error": "upstream failed"}), "upstream failed"),
        ((200, {"choices": [{"message": {"content": None, "refusal": "No."}}]}), "declined"),
        (HANG, "no reply came in 2 s"),
    ],
)
def test_trouble_with_one_prompt_costs_that_hole_once_and_is_not_stored(answer, cause):
    outcome, requests = fill([answer], server_timeout=2)
    assert (statuses(outcome), len(requests)) == (["proved", "open", "proved"], 3)
    assert (cause in outcome.holes[1].reason, ["line 2" in error for error in outcome.errors]) == (True, [True])
    outcome, requests = fill([], server_timeout=2)
    assert (outcome.count("proved"), len(requests)) == (3, 1)


@pytest.mark.parametrize(
    "answer",
    [DROP, (401, b"revoked"), (429, {"error": {"code": "insufficient_quota"}}), (429, b"", {"Retry-After": "86400"})],
)
def test_what_was_found_is_delivered_when_the_server_is_lost(answer):
    outcome, requests = fill([answer], later=answer, server_retries=0)
    assert (statuses(outcome), len(requests), len(outcome.errors)) == (["proved", "open", "open"], 2, 1)
    assert fill([])[0].count("proved") == 3


def test_an_answer_that_comes_after_the_time_limit_is_still_checked():
    def slowly():
        time.sleep(3)
        yield RIGHT

    assert fill(slowly(), time_limit=2)[0].count("proved") == 3


def test_sampling_options_are_sent_when_given():
    refusal = 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}}
    outcome, requests = fill([refusal], temperature=0.3, max_new_tokens=500)
    assert (outcome.count("proved"), requests[0]["temperature"], requests[0]["max_tokens"]) == (3, 0.3, 500)
    assert requests[-1].keys() - {"path", "key", "model", "messages"} == {"temperature", "max_completion_tokens"}
