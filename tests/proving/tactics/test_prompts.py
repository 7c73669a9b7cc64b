"""A model is searched with the very prompts that it was trained on. Lean is real."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

from hier_peft import HierarchyConfig, HierarchyWarning, load_prover
from hier_peft.cli import main
from hier_peft.data import get_prompt_format, prepare_dataset, read_examples
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.formats import PROMPT_FORMATS
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.lean import Lean, find_toolchain
from hier_peft.proving import Candidate, Request
from hier_peft.proving.runs.problems import read_problems
from hier_peft.proving.search.scheduler import prove_theorem
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search
from hier_peft.proving.tactics import local
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.proving.tactics.remote import ServerGenerator
from tests.conftest import DEMO_STEPS
from tests.proving.tactics.serving import completions, serving
from tests.taggers import toy_tokenizers
from tests.tiny import make_model

TACTICS = ["intro ⟨a, b⟩", "refine ⟨?_,\n  ?_⟩", "exact b", "exact a"]
PROOF = "".join(f"  {line}\n" for tactic in TACTICS for line in tactic.split("\n"))
FILE = f"""/- Copyright. -/
import Init.Data.List
open Nat
section
open List
end
namespace Pairs
open Function hiding comp
variable (p q : Prop)
/-- Order does not matter. -/
@[simp] theorem swap : p ∧ q →
    q ∧ p := by
{PROOF}"""
STATEMENT = "theorem swap (p q : Prop) : p ∧ q → q ∧ p := by\n"
ROWS = [
    {"name": name, "header": header, "informal_prefix": comment, "formal_statement": STATEMENT, "formal_proof": PROOF}
    for name, header, comment in [
        ("doc", "import Init.Data.List\n", "/-- Swap. -/\n"),
        ("plain", "import Init.Data.List\n\nopen Nat\n\n", "-- Swap.\n"),
    ]
]
FORMATS = [
    *(name for name in PROMPT_FORMATS if name not in PUBLISHED),
    "{name}\n{declaration}\n{proof_so_far}\n{state}\n=>{tactic}",
]


class Replaying:
    def __init__(self):
        self.requests = []

    def generate(self, request):
        self.requests.append(request)
        return [Candidate("\n".join(TACTICS) if request.first_state else TACTICS[len(self.requests) - 1], 0.0)]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """For a file's theorem, benchmark rows and held-out rows: their steps, and what two searches ask about them."""
    folder = tmp_path_factory.mktemp("prompts")
    (folder / "Pairs.lean").write_text(FILE, encoding="utf-8")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    inputs = [str(folder / name) for name in ("Pairs.lean", "rows.jsonl")]
    with pytest.raises(SystemExit):
        main(["extract", *inputs, "--output", str(folder / "steps.jsonl"), "--held-out", "1"])
    steps = [json.loads(line) for line in (folder / "steps.held_out.jsonl").read_bytes().splitlines()]
    requests = {"best-first": [], "whole-proof": []}
    with Lean(tactic_timeout=300) as lean:
        problems = read_problems(str(folder / "steps.theorems.jsonl")) + read_problems(inputs[1])
        for strategy, asked in requests.items():
            for problem in problems:
                generator, settings = Replaying(), SearchSettings.create(1, strategy=strategy, max_new_tokens=1)
                assert prove_theorem(
                    Search(problem.theorem, generator, settings, informal=problem.informal), lean
                ).proved
                asked += generator.requests
    return steps + steps[len(TACTICS) :], requests


def prompts_of_training(data, tokenizer, name, **options):
    dataset = prepare_dataset(data, tokenizer, name, **options).dataset
    return [row["input_ids"][: row["labels"].count(-100)] for row in dataset]


def prompts_of_search(requests, tokenizer, name, monkeypatch, context=4096):
    read = []
    monkeypatch.setattr(local, "decode", lambda model, layout, prompts, *_: read.extend(prompts))
    LocalGenerator(make_model(max_position_embeddings=context), tokenizer, name).decode(requests)
    return read


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.lean
def test_a_step_search_asks_as_training_did(searched, monkeypatch, name):
    steps, requests = searched[0], searched[1]["best-first"]
    for tokenizer in [toy_tokenizers.chat()] + ([] if name == "chat" else [toy_tokenizers.sentencepiece()]):
        trained = prompts_of_training(steps, tokenizer, name)
        assert len(trained) == 5 * len(TACTICS)
        assert prompts_of_search(requests, tokenizer, name, monkeypatch) == trained

    tokenizer = toy_tokenizers.chat()
    with serving(lambda _: completions("rfl")) as (url, received):
        server = ServerGenerator(url, "prover", get_prompt_format(name, tokenizer))
        for request in requests:
            server.generate(Request(request.text, 1, 0, SearchSettings(decoding="sample"), request.context))
    assert [body["prompt"] for body in received] == prompts_of_training(steps, tokenizer, name)


@pytest.mark.lean
def test_a_files_header_is_its_imports_and_the_opens_in_force(searched):
    assert searched[0][0]["header"] == "import Init.Data.List\n\nopen Nat\nopen Function hiding comp\n\n"


@pytest.mark.parametrize("name", ["deepseek-prover", "internlm-step-prover"])
@pytest.mark.lean
def test_a_prompt_that_is_too_long_is_shortened_alike(searched, monkeypatch, name):
    tokenizer, steps, request = toy_tokenizers.chat(), searched[0][:4], searched[1]["best-first"][3]
    whole = prepare_dataset(steps, tokenizer, name).dataset[3]
    length, room = whole["length"] - 30, whole["labels"].count(-100) - 30
    with pytest.warns(HierarchyWarning):
        assert prompts_of_search([request], tokenizer, name, monkeypatch, room + 1) == [
            prompts_of_training(steps, tokenizer, name, max_length=length)[-1]
        ]


@pytest.mark.lean
def test_a_whole_proof_search_asks_as_training_did(searched, monkeypatch):
    tokenizer, steps, requests = toy_tokenizers.chat(), searched[0], searched[1]["whole-proof"]
    first_steps = prompts_of_training(steps, tokenizer, "deepseek-prover")[:: len(TACTICS)]
    assert prompts_of_search(requests, tokenizer, "deepseek-prover-steps", monkeypatch) == first_steps
    for name in ("deepseek-prover", "deepseek-prover-bare", "chat"):
        asked = prompts_of_search(requests[1:], tokenizer, name, monkeypatch)
        assert asked == prompts_of_training(ROWS * 2, tokenizer, name)


@pytest.mark.lean
def test_lean_accepts_every_example_of_the_demo_file_in_its_theorems_place(tmp_path):
    prompt_format, source = get_prompt_format("deepseek-prover"), (DEMO_STEPS.parent / "Demo.lean").read_text("utf-8")
    examples = {}
    for step in read_examples(DEMO_STEPS):
        if not step.context.is_nested:
            filled = prompt_format.at(step.context)
            code = (filled.prompt(step.text) + filled.completion(step.text, step.target)).split("```")[1]
            assert code.count("/- tactic state:") == 1
            examples.setdefault(step.context.declaration, []).append(code.removeprefix("lean4\n" + step.context.header))
    for declaration, codes in examples.items():
        assert source.count(declaration) == 1
        name = declaration.split("theorem ")[1].split()[0]
        renamed = (code.replace(f"theorem {name}", f"theorem {name}_{n}", 1) for n, code in enumerate(codes))
        source = source.replace(declaration, "".join(renamed) + declaration)
    assert source.count("/- tactic state:") > 500
    (tmp_path / "All.lean").write_text(source, encoding="utf-8")
    done = subprocess.run([find_toolchain().lean, tmp_path / "All.lean"], capture_output=True, text=True, check=False)
    assert (done.returncode, "sorry" in done.stdout) == (0, False), done.stdout[:2000]


CONTEXT = ProofContext("t", "", "theorem t : p := by", ())


def scripted(tokenizer, answers):
    """A model that writes one of `answers`, each with its probability, and a count of its passes."""
    model, passes = make_model("mistral", sliding_window=512, max_position_embeddings=4096), []
    answers = {(*tokenizer.encode(text), tokenizer.eos_token_id): share for text, share in answers.items()}
    written = [()]

    class Script:
        def __init__(self, model, prompts, batch_size):
            (self.first,) = self.extend([0], None)

        def extend(self, parents, tokens):
            passes.append(1)
            written[:] = [()] if tokens is None else [(*written[p], t) for p, t in zip(parents, tokens, strict=True)]
            weights = torch.full((len(written), len(tokenizer)), 1e-30)
            for row, so_far in enumerate(written):
                for answer, share in answers.items():
                    if answer[: len(so_far)] == so_far and len(answer) > len(so_far):
                        weights[row, answer[len(so_far)]] += share
            return [(range(len(written)), weights.log())]

    return model, Script, passes


@pytest.mark.parametrize("decoding", ["beam", "sample"])
def test_a_step_search_takes_and_scores_only_the_first_tactic(monkeypatch, decoding):
    tokenizer, rest = toy_tokenizers.byte_level(), "\n  rfl" * 20 + "\n```"
    answers = {f"  intro\n  {word}{rest}": 0.2 for word in "abcd"} | {f"  cases x\n  | y => z{rest}": 0.2}
    model, script, passes = scripted(tokenizer, answers)
    monkeypatch.setattr(local, "Rows", script)
    generator = LocalGenerator(model, tokenizer, "deepseek-prover")
    settings = SearchSettings(decoding=decoding, max_new_tokens=500)
    found = generator.generate(Request("⊢ p", 2 if decoding == "beam" else 40, 0, settings, CONTEXT))
    shares = {one.text: float(torch.tensor(one.log_probability).exp()) for one in found}
    assert shares == pytest.approx({"intro": 0.8, "cases x\n| y => z": 0.2})
    assert len(passes) < 30
    whole = generator.generate(Request("theorem t : p := by", 1, 0, settings, CONTEXT, first_state="⊢ p"))
    assert whole[0].text.count("rfl") == 20


def test_a_server_is_scored_on_its_first_tactic_too():
    tokens = ["  intro", " h", "\n  ", "exact", " h", "\n"]
    reply = {"choices": [{"text": "".join(tokens), "logprobs": {"tokens": tokens, "token_logprobs": [-1.0] * 6}}]}
    with serving(lambda _: (200, reply)) as (url, _):
        server = ServerGenerator(url, "prover", get_prompt_format("deepseek-prover"))
        request = Request("⊢ p", 1, 0, SearchSettings(decoding="sample"), CONTEXT)
        assert server.generate(request) == [Candidate("intro h", -3.0, 3)]


@pytest.mark.parametrize(
    ("data", "saved"),
    [
        ("steps with statements", "deepseek-prover-steps"),
        ("steps alone", "deepseek-prover-bare"),
        ("whole proofs", "deepseek-prover"),
    ],
)
@pytest.mark.lean
def test_a_model_is_saved_with_the_layout_that_it_saw(tmp_path, searched, run_recipe, steps_file, data, saved):
    rows = {"steps with statements": searched[0], "whole proofs": ROWS}.get(data)
    if rows:
        steps_file = tmp_path / "data.jsonl"
        steps_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--train_data", steps_file, "--prompt_format", "deepseek-prover", "--eval_fraction", 0, "--save_steps", 2]
    flags.append("--train_on_held_out")  # A search found these steps.
    run_recipe("lora", tmp_path / "run", *flags, "--max_steps", 2)
    assert LocalGenerator.load(tmp_path / "run").format.name == saved
    run_recipe("lora", tmp_path / "run", *flags, "--max_steps", 3, "--resume_from_checkpoint", "true")
    assert HierarchyConfig.from_pretrained(tmp_path / "run").prompt_format == saved


@pytest.mark.lean
def test_a_released_adapter_and_its_unfinished_search_keep_their_prompt(tmp_path, run_recipe, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_recipe("lora", "adapter", "--max_steps", 1, "--eval_fraction", 0)
    Path("adapter/hierarchy_config.json").write_text('{"format_version": 1, "prompt_format": "deepseek-prover"}')
    prompt = load_prover("adapter").prompt_format.at(CONTEXT).prompt("⊢ p")
    assert prompt == "Complete the following Lean 4 code:\n\n```lean4\n  /- tactic state:\n    ⊢ p\n  -/\n"

    Path("t.jsonl").write_text(json.dumps({"statement": "theorem t : True", "header": "prelude\nimport Init.Core"}))
    budget = ["--k", "1", "--max-new-tokens", "2", "--expansions", "1"]
    for _ in ("first run", "resumed as if the release had written it"):
        with pytest.raises(SystemExit) as ending:
            main(["prove", "--theorems", "t.jsonl", "--model", "adapter", "--output", "run", *budget])
        assert ending.value.code == 0, capsys.readouterr().err
        manifest = json.loads(Path("run/manifest.json").read_text())
        manifest["generator"].pop("training", None)
        manifest["generator"]["prompt_format"] = "deepseek-prover"
        Path("run/manifest.json").write_text(json.dumps(manifest | {"format_version": 1}))


@pytest.mark.parametrize("name", ["deepseek-prover-steps", FORMATS[-1]])
@pytest.mark.lean
def test_suggest_takes_the_fields_and_warns_once_without_them(searched, tiny_base, recwarn, name):
    prover, read = load_prover(tiny_base, prompt_format=name), []
    prover.model.register_forward_pre_hook(lambda _, __, kwargs: read.append(kwargs["input_ids"]), with_kwargs=True)
    first, step = searched[0][0], searched[0][2]
    fields = {"name": first["theorem"], "header": first["header"], "declaration": first["declaration"]}
    prover.suggest(step["state"], 1, 1, **fields, proof_so_far=TACTICS[:2])
    assert read[0].tolist() == [prompts_of_training(searched[0], prover.tokenizer, name)[2]]
    for _ in range(2):
        prover.suggest(step["state"], 2, 3)
    (warning,) = [warning for warning in recwarn if warning.category is HierarchyWarning]
    assert "declaration and proof_so_far" in str(warning.message)
