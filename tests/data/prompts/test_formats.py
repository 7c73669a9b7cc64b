import pytest

from hier_peft import HierPeftError
from hier_peft.data import get_prompt_format, prepare_dataset
from tests.data.samples import ROWS, STATE
from tests.taggers import toy_tokenizers

FORMATS = ["llmstep", "bfs-prover", "ntp", "deepseek-prover", "chat", r"{{S}} {state}\nT: {tactic}\nEND"]
CODE = "Complete the following Lean 4 code:\n\n```lean4\n"
STATEMENT = "import A\n\ntheorem t : p := by\n"


@pytest.mark.parametrize(
    ("name", "text", "target", "expected"),
    [
        ("llmstep", "⊢ p", "simp", "[GOAL]⊢ p[PROOFSTEP]|simp"),
        ("bfs-prover", "⊢ p", "simp", "⊢ p:::|simp"),
        ("ntp", "⊢ p", "simp", "[TAC]...[/TAC]\n-/\n[STATE]\n⊢ p\n[/STATE]\n[TAC]\n|simp\n[/TAC]"),
        ("deepseek-prover", "n : ℕ\n⊢ p", "simp", f"{CODE}  /- tactic state:\n    n : ℕ\n    ⊢ p\n  -/\n|  simp\n```"),
        ("deepseek-prover", STATEMENT, "  simp", f"{CODE}{STATEMENT}|  simp\n```"),
        ("deepseek-prover", "theorem t : p := sorry", "  simp", f"{CODE}theorem t : p := by\n|  simp\n```"),
        ("deepseek-prover", f"{STATEMENT}  intro x", "  simp", f"{CODE}{STATEMENT}  intro x\n|  simp\n```"),
        ("chat", "⊢ p", "simp", "state.\n\n⊢ p<|im_end|>\n<|im_start|>assistant\n|simp<|im_end|>"),
        (FORMATS[-1], "⊢ {tactic} {{a}}", "{state}", "{S} ⊢ {tactic} {{a}}\nT: |{state}\nEND"),
    ],
)
def test_texts(name, text, target, expected):
    chosen = get_prompt_format(name, toy_tokenizers.chat())
    assert f"{chosen.prompt(text)}|{chosen.completion(text, target)}".endswith(expected)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("is_whole_proof", [False, True])
def test_a_model_is_prompted_as_it_was_trained_and_its_answer_read_back(name, is_whole_proof):
    row = {"statement": STATEMENT, "proof": "  constructor\n  · simp\n    rfl"} if is_whole_proof else ROWS[0]
    text, target = (STATEMENT, "constructor\n· simp\n  rfl") if is_whole_proof else (STATE, row["tactic"])
    tokenizers = [toy_tokenizers.chat()] + ([] if name == "chat" else [toy_tokenizers.sentencepiece()])
    for tokenizer in tokenizers:
        chosen = get_prompt_format(name, tokenizer)
        trained = prepare_dataset([row], tokenizer, name).dataset[0]
        prompt_ids = chosen.prompt_ids(text, tokenizer)
        answer_ids = trained["input_ids"][len(prompt_ids) :]
        assert trained["input_ids"] == prompt_ids + answer_ids
        assert trained["labels"] == [-100] * len(prompt_ids) + answer_ids
        assert answer_ids.index(tokenizer.eos_token_id) == len(answer_ids) - 1
        assert trained["input_ids"].count(tokenizer.bos_token_id) == (tokenizer.bos_token is not None)
        whole = tokenizer.decode(trained["input_ids"]).removeprefix("<s> ")
        answer = whole.removeprefix(chosen.prompt(text))
        assert answer.startswith(chosen.completion(text, row.get("proof", target)))
        assert chosen.parse(answer + " and more") == target


def test_conversations_are_written_by_the_chat_template():
    tokenizer = toy_tokenizers.chat()
    messages = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user", "assistant")]
    dataset, report = prepare_dataset([{"messages": messages}], tokenizer)
    assert tokenizer.decode(dataset[0]["input_ids"]) + "\n" == tokenizer.apply_chat_template(messages, tokenize=False)
    assert tokenizer.decode([label for label in dataset[0]["labels"] if label >= 0]) == "assistant<|im_end|>"
    assert "only the last" in str(report)


def test_a_reasoning_models_answer():
    answer = (
        f"<think>```lean4\nsorry\n```</think>Plan:\n```lean4\nx\n```\nProof:\n```lean4\n{STATEMENT}  simp\n```\nDone."
    )
    assert get_prompt_format("chat").parse(answer) == "simp"


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ("In a ```lean4``` block:\n```lean4\n  a\n```\n```bash\nb\n```", ["  a\n"]),
        ("So: ```lean\nx\n```\n1. Then\n   ```\n   b\n   ```", ["x\n", "   b\n   "]),
        ("````lean\n/- ```x``` -/\na\n````\n```lean4\ncut sh", ["/- ```x``` -/\na\n", "cut sh"]),
        ("no fence", ["no fence"]),
    ],
)
def test_a_chat_answers_lean_blocks_come_uncut(answer, code):
    assert get_prompt_format("chat").code_in(answer) == code


@pytest.mark.parametrize("name", ["llmstpe", "{sate}", "{state} {theorem}", "{tactic} {state}", "{state}{state}"])
def test_a_wrong_format_is_refused(name):
    with pytest.raises(HierPeftError, match="Choose one of llmstep"):
        get_prompt_format(name)


def test_chat_needs_a_template():
    with pytest.raises(HierPeftError, match="no chat template"):
        get_prompt_format("chat", toy_tokenizers.byte_level())
