"""A search's pairs, the recipes that train on a prover's own attempts, and a round that finds nothing."""

import json
import re
import signal
from pathlib import Path

import pytest
import trl
from datasets import load_dataset
from safetensors.torch import load_file

import hier_peft
from hier_peft import HierarchyConfig, HierPeftError
from hier_peft.data import get_prompt_format, load_tokenizer
from hier_peft.lean import Lean, Statement
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.proving.tactics.request import Candidate
from hier_peft.training.policies.dpo import DpoRun, PairTrainer
from hier_peft.training.policies.grpo import GrpoRun
from tests.conftest import ROOT
from tests.data.samples import write_rows
from tests.launching import on_two_ranks, run_python
from tests.regularizer.setups import distance
from tests.regularizer.test_trl import CHAT_TEMPLATE
from tests.tiny import make_steps, make_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:The flow loss")
STATEMENT = "theorem t (p q : Prop) : p ∧ q → q ∧ p := by"
PROOF = ["intro h", "constructor", "exact h.2", "exact h.1"]
THEOREMS = [{"name": split, "formal_statement": STATEMENT, "split": split} for split in ("train", "test")]
PAIRS = [
    {
        "prompt": f"[GOAL]{step['state']}[PROOFSTEP]",
        "chosen": step["tactic"],
        "rejected": "(rfl)",
        "theorem": step["theorem"],
    }
    for step in make_steps(40)
]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_in(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def adapter_in(folder):
    return load_file(Path(folder, "adapter_model.safetensors"))


@pytest.mark.lean
def test_pairs_set_the_step_that_led_on_against_each_that_lean_rejected(tiny_base):
    source = write_rows(Path("rows.jsonl"), [*THEOREMS, {"formal_statement": "theorem no : False", "split": "train"}])
    options = {"tactics": ["sleep 9000", "rfl", "skip", *PROOF], "tactic_timeout": 0.5, "workers": 1}
    run = hier_peft.prove_all(source, "run", pairs=True, expansions=6, **options)
    pairs, failed = rows_in("run/pairs.jsonl"), rows_in("run/failed_steps.jsonl")
    assert run.summaries[0]["pairs"] == len(pairs)
    assert {(row["theorem"], row["held_out"]) for row in pairs} == {("train", False), ("test", True)}
    assert {(row["theorem"], row["failure"]) for row in failed} >= {("no", "error"), ("train", "timeout")}
    with Lean() as lean:
        expected, state = set(), lean.pose(Statement("t", STATEMENT))
        for step in run.results[0]["train"].proof:
            # The search stops at the step that ends the proof, and that is the last of its list.
            wrong = [tactic for tactic in options["tactics"][1:] if not lean.step(state, tactic)]
            expected |= {(f"[GOAL]{state.text}[PROOFSTEP]", step, tactic) for tactic in wrong}
            state = lean.step(state, step)
    assert sorted(tuple(row.values())[1:4] for row in pairs if row["theorem"] == "train") == sorted(expected)

    # TRL takes the file as it is, and our recipe leaves the held-out theorem out.
    data = load_dataset("json", data_files="run/pairs.jsonl", split="train")
    args = trl.DPOConfig("stock", bf16=False, use_cpu=True, max_steps=1, report_to="none")
    trl.DPOTrainer(str(tiny_base), args=args, train_dataset=data).train()
    flags = {"model": str(tiny_base), "train_data": "run", "output": "next", "eval_fraction": 0}
    assert set(DpoRun("dpo", flags).corpus.train["theorem"]) == {"train"}

    # A kill between a theorem's pairs and its row must neither lose them nor leave them twice.
    written = Path("run/pairs.jsonl").read_bytes()
    Path("run/results.jsonl").write_text(Path("run/results.jsonl").read_text().partition("\n")[2])
    hier_peft.prove_all(source, "run", pairs=True, expansions=6, **options)
    assert Path("run/pairs.jsonl").read_bytes() == written
    with pytest.raises(HierPeftError, match="pairs was True and is now False"):
        hier_peft.prove_all(source, "run", expansions=6, **options)


class Scripted(FixedTactics):
    """A model with a prompt format, whose replies are fixed."""

    def __init__(self, prompt_format, replies):
        super().__init__(replies)
        self.format, self.prompts = get_prompt_format(prompt_format, make_tokenizer(chat_template=CHAT_TEMPLATE)), []

    def generate(self, request):
        question = request.question(self.format)
        self.prompts.append(question.format.prompt(question.text))
        return [Candidate.read(question, reply, -1.0) for reply in self.tactics]


@pytest.mark.lean
def test_pairs_are_in_the_models_own_format():
    def first_pair(prompt_format, replies, strategy):
        model, folder = Scripted(prompt_format, replies), f"{prompt_format}-{strategy}"
        hier_peft.prove_all([Statement("t", STATEMENT)], folder, model=model, strategy=strategy, pairs=True, workers=1)
        return model.prompts[0], rows_in(f"{folder}/pairs.jsonl")[0]

    whole = "".join(f"  {step}\n" for step in PROOF)
    for strategy, right in (("best-first", [f"  {step}\n```" for step in PROOF]), ("whole-proof", [f"{whole}```"])):
        prompt, pair = first_pair("deepseek-prover-steps", ["  rfl\n```", *right], strategy)
        assert (pair["prompt"], pair["chosen"], pair["rejected"]) == (prompt, f"{whole}```", "  rfl\n```")
    fences = [f"```lean4\n{STATEMENT}\n{proof}```" for proof in ("  rfl\n", whole)]
    prompt, pair = first_pair("chat", [f"Here:\n{fence}" for fence in fences], "whole-proof")
    assert pair["prompt"][0]["content"] in prompt
    assert [pair["rejected"], pair["chosen"]] == [[{"role": "assistant", "content": fence}] for fence in fences]


@pytest.mark.lean
def test_a_round_that_finds_nothing_does_not_abort_a_loop(tiny_base, steps_file, capsys):
    found = hier_peft.prove_all([Statement("t", STATEMENT)], "run", tactics=["rfl"], pairs=True, workers=1)
    first = hier_peft.train("lora", model=tiny_base, train_data=[steps_file, found], output="first", max_steps=1)
    assert "found nothing to train on" in capsys.readouterr().out
    for recipe in ("lora", "dpo"):
        second = hier_peft.train(recipe, model=first, train_data=found, output=recipe)
        assert "unchanged" in capsys.readouterr().err
        assert distance(adapter_in(second), adapter_in(first)) == 0
        assert hier_peft.load_prover(second).prompt_format.name == "llmstep"
    whole = hier_peft.train("dpo", model=tiny_base, train_data=found, output="whole")
    assert distance(*(load_file(folder / "model.safetensors") for folder in (whole, tiny_base))) == 0

    hier_peft.prove_all([Statement("t", STATEMENT)], "plain", tactics=["rfl"], workers=1)
    with pytest.raises(HierPeftError, match="prove --pairs"):
        hier_peft.train("dpo", model=first, train_data="plain", output="never")


def test_dpo_learns_the_preference_and_resumes_to_the_same_weights(tiny_base, steps_file, monkeypatch):
    start = hier_peft.train(
        "lora", model=tiny_base, train_data=steps_file, output="start", max_steps=2, limit=8, eval_fraction=0
    )
    rows = [row | {"theorem": f"new {row['theorem']}"} for row in PAIRS]
    flags = {"model": start, "train_data": write_rows(Path("pairs.jsonl"), rows), "max_steps": 8, "learning_rate": 5e-3}
    whole = hier_peft.train("dpo", output="whole", beta=0.5, **flags)
    results = json.loads((whole / "all_results.json").read_text())
    assert results["eval_rewards/accuracies"] == 1
    assert results["eval_rewards/margins"] > 1
    assert results["eval_flow_loss"] > 0
    assert results["eval_chosen_logp_after"] > results["eval_chosen_logp_before"]
    assert HierarchyConfig.from_pretrained(whole).prompt_format == "llmstep"
    assert not (whole / "ref").exists()
    assert "| LoRA rank | 16, with alpha 32 |\n" in (whole / "README.md").read_text()

    take_step = PairTrainer.training_step
    with monkeypatch.context() as patch:
        patch.setattr(
            PairTrainer, "training_step", lambda *args: signal.raise_signal(signal.SIGINT) or take_step(*args)
        )
        with pytest.raises(KeyboardInterrupt):
            hier_peft.train("dpo", output="parts", beta=0.5, **flags)
    with pytest.raises(HierPeftError, match=r"beta was 0\.5 and is now 0\.1"):
        hier_peft.train("dpo", output="parts", **flags)
    assert distance(adapter_in(hier_peft.train("dpo", output="parts", beta=0.5, **flags)), adapter_in(whole)) < 1e-6


def test_dpo_trains_on_the_tokens_that_a_search_would_give_and_take(tiny_base, steps_file):
    turns = [[{"role": "user", "content": "⊢ p"}, {"role": "assistant", "content": text}] for text in ("simp", "rfl")]
    chats = [
        {"chosen": turns[0], "rejected": turns[1]},
        {"prompt": turns[0][:1], "chosen": turns[0][1:], "rejected": turns[1][1:]},
    ]
    model = Path("chat model")
    hier_peft.load_prover(tiny_base).model.save_pretrained(model)
    make_tokenizer(chat_template=CHAT_TEMPLATE).save_pretrained(model)
    tokenizer, flags = load_tokenizer(model), {"model": str(model), "output": "out", "eval_fraction": 0}
    run = DpoRun("dpo", flags | {"train_data": str(write_rows(Path("pairs.jsonl"), [PAIRS[0], *chats]))})
    step, *conversations = run.make_trainer(run.load_model()).train_dataset
    assert step["prompt_ids"] == get_prompt_format("llmstep").prompt_ids(make_steps(1)[0]["state"], tokenizer)
    assert tokenizer.decode(step["rejected_ids"]) == "(rfl)<eos>"
    for row in conversations:
        texts = [tokenizer.decode(row[f"{part}_ids"]) for part in ("chosen", "rejected")]
        assert texts == ["simp<|im_end|><eos>", "rfl<|im_end|><eos>"]
    with pytest.raises(HierPeftError, match="line 1: it has no column 'chosen'"):
        DpoRun("dpo", flags | {"train_data": str(steps_file)})


@pytest.mark.lean
def test_grpo_prompts_as_a_search_does_and_leaves_out_what_it_must(tiny_base):
    header = "open Nat\n"
    rows = [
        {"name": f"t{n}", "formal_statement": f"theorem t{n} (p : Prop) : p → {n} = {n}", "header": header}
        for n in range(12)
    ]
    rows += [
        {"name": "broken", "formal_statement": "theorem broken : Missing"},
        rows[0] | {"held_out": True, "name": "x", "header": ""},
    ]
    flags = {
        "model": str(tiny_base),
        "train_data": str(write_rows(Path("rows.jsonl"), rows)),
        "output": "out",
        "workers": 1,
    }
    for name in ("deepseek-prover-steps", "deepseek-prover"):
        run = GrpoRun("grpo", flags | {"prompt_format": name, "eval_fraction": 0})
        model = Scripted(name, ["  rfl"])
        hier_peft.prove(rows[9]["formal_statement"], model, header=header, strategy="whole-proof")
        assert run.corpus.train[9]["prompt"] == model.prompts[0]
        assert "x" not in run.corpus.train["theorem"]
        assert ("1 (statement that Lean cannot pose)" in run.corpus.notes[0]) == (name == "deepseek-prover-steps")
    with pytest.raises(HierPeftError, match="asks for one tactic"):
        GrpoRun("grpo", flags | {"prompt_format": "llmstep"})
    with pytest.raises(HierPeftError, match="Lean can pose none"):
        GrpoRun("grpo", flags | {"header": "def broken : Nat := True"})


@pytest.mark.lean
@pytest.mark.ranks
def test_grpo_raises_leans_reward_on_two_ranks(tiny_base):
    """The model starts out writing two proofs, of which Lean accepts one."""
    statements = [f"theorem t{n} (p : Prop) (h : p) : p" for n in range(12)]
    context = {"state": "p : Prop\nh : p\n⊢ p", "proof_so_far": ""}
    steps = [
        context | {"declaration": f"{text} := by", "tactic": tactic}
        for text in statements
        for tactic in ("exact h", "exact p")
    ]
    flags = {"prompt_format": "deepseek-prover-steps", "eval_fraction": 0, "max_steps": 60, "learning_rate": 1e-2}
    flags |= {"train_split": None, "eval_split": None, "eval_strategy": "no", "load_best_model_at_end": False}
    data, flags["hierarchy_tagger"] = write_rows(Path("steps.jsonl"), steps), "lean"
    hier_peft.train("pythia_full", model=tiny_base, train_data=data, output="start", total_batch_size=4, **flags)
    write_rows(Path("rows.jsonl"), [{"formal_statement": text} for text in statements])
    arguments = "--model start --train_data rows.jsonl --output out --max_steps 12 --learning_rate 1e-2 --workers 1 "
    arguments += "--max_completion_length 16 --logging_steps 3 --eval_fraction 0.2 --total_batch_size 16"
    said = run_python(*on_two_ranks(), ROOT / "recipes" / "grpo.py", *arguments.split(), cwd=Path.cwd())
    assert re.search(r"held-out examples: reward [\d.]+, flow loss", said)
    logs = [
        entry for entry in json.loads(Path("out/trainer_state.json").read_text())["log_history"] if "reward" in entry
    ]
    assert logs[0]["rewards/lean/mean"] < 0.75 < logs[-1]["rewards/lean/mean"]
    assert logs[-1]["limited_example_share"] == 1
    assert "| Proof language | Lean 4 |" in Path("out/README.md").read_text()
