"""`LeanReward` and `check` on every answer of the other tests, and when an answer or the machine misbehaves."""

import gc
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import hier_peft
from hier_peft import HierarchyWarning, HierPeftError, LeanReward
from hier_peft.lean import Failure, Lean, MissingImportError, Statement
from tests.lean import test_answers as answers
from tests.lean import test_false_proofs as false_proofs

pytestmark = pytest.mark.lean
SWAP = "theorem swap (p q : Prop) (h : p ∧ q) : q ∧ p := by\n"
RIGHT, WRONG = "  exact ⟨h.2, h.1⟩\n", "  exact h\n"
STEPS = "  constructor\n  exact h.2\n  exact h.1\n"
CASES = Path(__file__).parents[1] / "cases"


def fenced(*pieces):
    return "".join(f"Like this:\n```lean4\n{code}\n```\n" for code in pieces)


def lean_processes():
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):  # Another thread may have just ended it.
            if child.name().startswith("hier-peft-lean"):
                found.add(child.pid)
    return found


def rewards_of(reward, completions, statement=SWAP, header="", **columns):
    count = len(completions)
    columns = {"prompts": [""] * count, "formal_statement": [statement] * count, "header": [header] * count} | columns
    return reward(completions=completions, **columns)


def killing_lean(monkeypatch, times):
    """Returns a list with an entry for each kill that is still to come."""
    kills, locate = [True] * times, Lean.locate

    def killed(lean, theorem):
        found = locate(lean, theorem)
        if kills and kills.pop():
            psutil.Process(lean.pid).kill()
        return found

    monkeypatch.setattr(Lean, "locate", killed)
    return kills


@pytest.fixture
def reward():
    with LeanReward(workers=2) as reward:
        yield reward


@pytest.fixture
def judged(monkeypatch):
    """The code of each answer that reaches Lean."""
    seen, check_answer = [], Lean.check_answer
    monkeypatch.setattr(Lean, "check_answer", lambda lean, *args: seen.append(args[1]) or check_answer(lean, *args))
    return seen


def test_every_valid_answer_gets_1_and_every_cheat_0(tmp_path):
    helper = "theorem helper (n : Nat) : (match n with | 0 => 3 | _ + 1 => 4) > 0 := by split <;> decide"
    true = Statement("t", "theorem t : True", "import Lean")
    valid = [
        *((answers.GOAL, answer) for answer, _ in answers.VALID_ANSWERS),
        *((Statement("t", text), f"{helper}\n{text} := by {proof}") for text, proof in answers.RESTATED),
    ]
    invalid = [
        *((Statement("wrong", answers.FALSE), answer) for answer, _, _ in answers.CHEATS),
        *((Statement("t", text), answer) for text, answer in answers.LOOKALIKES),
        *((false_proofs.FALSE, proof) for proof, _, _ in false_proofs.FALSE_PROOFS),
        *(
            (true, f"{code}\ntheorem t : True := trivial")
            for code in answers.commands_that_write(tmp_path / "ran")[:-1]
        ),
        *(
            (Statement("w", "theorem w : 1 = 2", false_proofs.WITH_META), tactic)
            for tactic in ("drop_goals", "wrong_term")
        ),
        (Statement("t", "theorem t : 1 = 2", "axiom cheat : False"), "exact cheat.elim"),
    ]
    rows, expected = [], []
    for theorem, answer in valid + invalid:
        texts = (
            [fenced(*answer)]
            if isinstance(answer, list)
            else [answer, f"<think>{fenced(RIGHT)}</think>{fenced(answer)}"]
        )
        rows += [{"formal_statement": theorem.statement, "header": theorem.header, "answer": text} for text in texts]
        expected += [float((theorem, answer) in valid)] * len(texts)
    columns = {name: [row[name] for row in rows] for name in ("formal_statement", "header")}
    with LeanReward(workers=2, trust_remote_code=True) as reward:
        rewards = reward(prompts=[""] * len(rows), completions=[row["answer"] for row in rows], **columns)
    checked = hier_peft.check(rows, tmp_path / "checked", workers=2, trust_remote_code=True)
    assert [row for row, got, wanted in zip(rows, rewards, expected, strict=True) if got != wanted] == []
    assert [float(result.proved) for result in checked.results] == expected
    assert all(result.proved != bool(result.message) for result in checked.results)
    assert not (tmp_path / "ran").exists()


def test_which_part_of_a_completion_is_judged(reward):
    expected = {
        fenced(SWAP + WRONG, SWAP + RIGHT): 1,
        fenced(SWAP + RIGHT, SWAP + WRONG): 0,
        f"<think>{fenced(SWAP + RIGHT)}</think>I give up.": 0,
        f"<think>{fenced(SWAP + RIGHT)}": 0,
        f"{fenced(SWAP + WRONG)}</think>{fenced(SWAP + RIGHT)}<|im_end|>{fenced(SWAP + WRONG)}": 1,
        fenced(SWAP + STEPS).replace("\n", "\r\n"): 1,
        f"```\n{SWAP}{RIGHT}```": 1,
        f"Cut off:\n```lean4\n{SWAP}{RIGHT}": 1,
        f"/-- As in ```lean\nswap\n``` -/\n{SWAP}{RIGHT}": 1,
        # The prompt has opened the fence.
        f"{STEPS}```": 1,
        f"{STEPS}```\n\nAnother:\n```lean4\ntheorem other : True := trivial\n```": 1,
        f"{STEPS}``` That is all.\n": 1,
        f"{WRONG}```\nNo, rather:\n{fenced(SWAP + RIGHT)}": 1,
        STEPS.strip(): 1,
        STEPS[1:]: 1,
        "  exact?": 1,
        "": 0,
        "\ud800": 0,
        "  skip\n" * 20_000: 0,
    }
    assert dict(zip(expected, rewards_of(reward, list(expected)), strict=True)) == expected

    replies = [file.read_text() for file in CASES.glob("answer_*.md")]
    assert rewards_of(reward, replies, "theorem goal_a (n : Nat) : 2 * n = n + n") == [1] * 5

    answer = fenced(SWAP + RIGHT)
    chats = [
        [{"role": "assistant", "content": answer, "reasoning_content": fenced(SWAP + WRONG)}],
        [{"role": "assistant", "content": [{"type": "text", "text": answer}]}, {"role": "tool", "content": "ok"}],
        [{"role": "assistant", "content": None, "reasoning_content": answer}],
    ]
    assert rewards_of(reward, chats, trainer_state=object(), completion_ids=[[1]] * 3) == [1, 1, 0]
    assert rewards_of(reward, [answer, f"</think>{answer}"], prompts=["Prove it.<think>\n"] * 2) == [0, 1]


def test_processes_and_headers_stay_warm_and_equal_answers_are_judged_once(tmp_path, judged):
    log, before = tmp_path / "log", lean_processes()
    header = f'#eval IO.FS.withFile "{log}" .append (·.putStr "x")\n'
    with LeanReward(workers=2, trust_remote_code=True) as reward:
        started = []
        for number in range(3):
            statement = SWAP.replace("swap", f"swap{number}")
            assert rewards_of(reward, [RIGHT], statement, header) == [1]
            assert rewards_of(reward, [RIGHT], statement, "prelude\nimport Init.Core") == [1]
            assert rewards_of(reward, [RIGHT, WRONG, RIGHT], statement, header) == [1, 0, 1]
            assert rewards_of(reward, [WRONG], statement, header) == [0]
            started.append(lean_processes() - before)
    assert (len(started[0]), started[0]) == (2, started[2])
    assert (log.read_text(), len(judged), lean_processes()) == ("x", 9, before)


def test_a_reward_that_is_dropped_leaves_no_process():
    before, reward = lean_processes(), LeanReward(workers=1)
    assert rewards_of(reward, [RIGHT]) == [1]
    del reward
    gc.collect()
    assert lean_processes() == before


def test_an_answer_that_hangs_or_eats_memory_gets_0_and_harms_no_other():
    with LeanReward(workers=2, timeout=3) as reward:
        assert rewards_of(reward, [RIGHT, "  sleep 10000000\n" + RIGHT, STEPS]) == [1, 0, 1]
    hungry = [
        f"  have : {number} > 0 := by decide +kernel\n{RIGHT}" for number in ("1 <<< 4000000000", "1 <<< (2 ^ 70)")
    ]
    panics = "  have : 2 ^ (2 ^ 32) > 0 := by set_option exponentiation.threshold 99999999999 in decide\n" + RIGHT
    with LeanReward(workers=2, memory_limit=400) as reward:
        assert rewards_of(reward, [RIGHT, *hungry, panics, STEPS]) == [1, 0, 0, 0, 1]
        verdicts = reward.verdicts(completions=[*hungry, panics], formal_statement=SWAP)
        assert {verdict.failure for verdict in verdicts} == {"memory", "crash"}


def test_a_fault_of_the_machine_is_never_a_reward_of_0(reward, monkeypatch):
    kills = killing_lean(monkeypatch, times=1)
    assert rewards_of(reward, [RIGHT]) == [1]
    kills += [True] * 99
    with pytest.raises(HierPeftError, match="an answer to swap from being judged: Lean was killed"):
        rewards_of(reward, [STEPS])
    kills.clear()
    assert rewards_of(reward, [STEPS]) == [1]
    with LeanReward(workers=1, memory_limit=1) as starved, pytest.raises(HierPeftError, match="limit of 1 MB"):
        rewards_of(starved, [RIGHT])


def test_faults_of_the_data_are_named(reward):
    with pytest.warns(HierarchyWarning, match="No answer to t can earn a reward.*Missing") as warnings:
        assert rewards_of(reward, [RIGHT, WRONG], "theorem t : Missing") == [0, 0]
    assert len(warnings) == 1
    with pytest.raises(MissingImportError):
        rewards_of(reward, [RIGHT], header="import Nowhere")
    with pytest.raises(HierPeftError, match=r"needs the column formal_statement, and has only \['question'\]"):
        reward(prompts=[SWAP], completions=[RIGHT], question=[SWAP])


def test_a_failure_is_false_and_a_proof_true():
    with Lean() as lean:
        failure, proved = (lean.check_answer(Statement("swap", SWAP), answer) for answer in (WRONG, RIGHT))
    assert (type(failure), bool(failure), bool(proved)) == (Failure, False, True)


def test_under_trl_a_completion_that_reaches_the_limit_gets_0(reward, tmp_path):
    import trl
    from datasets import Dataset

    from tests.tiny import make_model, make_tokenizer

    tokenizer = make_tokenizer()
    short, long = (tokenizer.encode(text, add_special_tokens=False) for text in (RIGHT, f"{RIGHT}\nAnd so on and"))
    written = [[*short, tokenizer.eos_token_id], long, [*long[:-1], tokenizer.eos_token_id]]
    batches = {"num_generations": 3, "per_device_train_batch_size": 3, "max_completion_length": len(long)}
    args = trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, report_to=[], **batches)
    rows = [{"prompt": SWAP, "formal_statement": SWAP}] * 3
    trainer = trl.GRPOTrainer(make_model(), reward, args, Dataset.from_list(rows), processing_class=tokenizer)
    completions = tokenizer.batch_decode(written, skip_special_tokens=True)
    assert trainer._calculate_rewards(rows, [SWAP] * 3, completions, written).flatten().tolist() == [1, 0, 1]
