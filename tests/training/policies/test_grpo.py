"""What the GRPO recipe asks a model, and how many tokens it gives it."""

import json
from pathlib import Path

import pytest

from hier_peft import HierPeftError
from hier_peft.data import get_prompt_format
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.training.policies.grpo import GrpoRun
from tests.data.samples import write_rows
from tests.regularizer.test_trl import CHAT_TEMPLATE
from tests.tiny import make_model, make_tokenizer

pytestmark = [pytest.mark.lean, pytest.mark.filterwarnings("ignore:The flow loss")]
STATEMENTS = [f"theorem t{n} : {n} = {n} := by" for n in range(6)]
QUESTIONS = [f"Think hard.\n```lean4\n{statement}\n```" for statement in STATEMENTS]
CHATS = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}] for text in QUESTIONS]
ANSWER = {"role": "assistant", "content": "sorry"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_model(name="mine", positions=50_000):
    make_model(max_position_embeddings=positions).save_pretrained(name)
    make_tokenizer(chat_template=CHAT_TEMPLATE, bos_token="<eos>", add_bos_token=True).save_pretrained(name)
    return name


def run_on(*sources, model=None, **flags):
    files = [str(write_rows(Path(f"rows{place}.jsonl"), rows)) for place, rows in enumerate(sources)]
    settings = {"output": "out", "workers": 1, "eval_fraction": 0, "max_steps": 2}
    return GrpoRun("grpo", {"model": model or saved_model(), "train_data": files} | settings | flags)


def test_the_model_is_given_a_rows_own_text_in_any_layout():
    rows = [
        {"formal_statement": STATEMENTS[0], "prompt": "No fence, and no statement."},
        {"formal_statement": STATEMENTS[0], "prompt": QUESTIONS[1], "completion": "rfl"},
        {"full_proof": f"{STATEMENTS[2]} rfl", "prompt": QUESTIONS[2]},
        {"prompt": f"<eos>{QUESTIONS[3]}"},
        {"prompt": QUESTIONS[4], "chosen": "rfl", "rejected": "omega"},
        {"formal_statement": STATEMENTS[5], "prompt": None},
    ]
    run = run_on(rows, num_generations=2, total_batch_size=12, max_completion_length=2, max_steps=1)
    train = run.corpus.train
    assert train["prompt"][:5] == [rows[0]["prompt"], *QUESTIONS[1:5]]
    assert "⊢ 5 = 5" in train["prompt"][5]
    assert list(train["formal_statement"]) == [STATEMENTS[0], STATEMENTS[0], *STATEMENTS[2:]]
    assert "5 statements get their row's own prompt" in run.corpus.notes[0]

    def reward(completions, **_):
        return [0.0] * len(completions)

    trainer, read = run.make_trainer(run.load_model(), reward), set()
    batch = trainer._prepare_inputs(next(iter(trainer.get_train_dataloader()))[:8])
    for ids, mask in zip(batch["prompt_ids"], batch["prompt_mask"], strict=True):
        read.add(tuple(ids[mask.bool()].tolist()))
    assert read <= set(map(tuple, train["input_ids"]))  # so TRL adds no second start token

    ignoring = run_on(rows[:1] + [{"formal_statement": text} for text in STATEMENTS[1:]], ignore_own_prompts=True)
    assert "⊢ 0 = 0" in ignoring.corpus.train["prompt"][0]


def test_the_model_is_given_a_rows_own_chat_and_is_saved_with_its_format():
    rows = [
        {"formal_statement": STATEMENTS[0], "prompt": CHATS[0]},
        {"formal_statement": STATEMENTS[1], "prompt": json.dumps(CHATS[1])},
        {"messages": CHATS[2]},
        {"messages": [*CHATS[3], ANSWER]},
        {"system": "Be brief.", "prompt": QUESTIONS[4], "completion": "rfl"},
    ]
    run = run_on(rows)
    assert (list(run.corpus.train["prompt"]), run.hierarchy.prompt_format) == (CHATS[:5], None)

    kimina = [{"prompt": get_prompt_format("kimina").prompt_for_trl(text)} for text in STATEMENTS]
    assert run_on(kimina).hierarchy.prompt_format == "kimina"

    text = [{"prompt": QUESTIONS[5]}]
    with pytest.raises(HierPeftError, match=r"t0 of rows0\.jsonl is a chat, and that for t5 of rows1\.jsonl is text"):
        run_on(rows, text)
    assert run_on(rows, text, prompt_format="chat").corpus.train["prompt"][5] == CHATS[5][1:]


@pytest.mark.parametrize(
    ("name", "positions", "flags", "prompt_format", "tokens"),
    [
        ("Goedel-Prover-V2-8B", 50_000, {}, "goedel-prover-v2", PUBLISHED["goedel-prover-v2"].max_new_tokens),
        ("mine", 50_000, {"prompt_format": "kimina"}, "kimina", PUBLISHED["kimina"].max_new_tokens),
        ("DeepSeek-Prover-V1.5-RL", 4096, {}, "deepseek-prover-steps", 2048),
        ("Kimina-Prover-7B", 4096, {}, "kimina", 4096 - 1024),
        ("Kimina-Prover-7B", 50_000, {"max_completion_length": 100}, "kimina", 100),
    ],
)
def test_a_published_prover_gets_its_words_and_its_budget(name, positions, flags, prompt_format, tokens):
    run = run_on([{"formal_statement": text} for text in STATEMENTS], model=saved_model(name, positions), **flags)
    assert (run.hierarchy.prompt_format, run.args.max_completion_length) == (prompt_format, tokens)


def test_a_run_of_the_first_release_resumes_with_its_prompts_and_its_budget():
    rows = [{"formal_statement": text, "prompt": "Prove it."} for text in STATEMENTS]
    model = saved_model("Kimina-Prover-7B")
    flags = {"prompt_format": "deepseek-prover-steps", "ignore_own_prompts": True, "max_completion_length": 512}
    first = run_on(rows, model=model, **flags)
    identity = {name: value for name, value in first._identity.items() if name != "prompt rules"}
    first.hierarchy.save_pretrained("out/checkpoint-1")
    Path("out/checkpoint-1/trainer_state.json").write_text('{"global_step": 1}')
    Path("out/checkpoint-1/optimizer.pt").touch()
    Path("out/_run.json").write_text(json.dumps({"format_version": 1, "finished": False, "identity": identity}))

    resumed = run_on(rows, model=model)
    assert (resumed.checkpoint.name, resumed.args.max_completion_length) == ("checkpoint-1", 512)
    assert list(resumed.corpus.train["prompt"]) == list(first.corpus.train["prompt"])
