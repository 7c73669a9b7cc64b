"""Prompt formats: how a state or a statement is shown to a model, and how its answer is read back."""

import re
import textwrap
from typing import Any

from hier_peft.data.statements import is_statement, open_statement, split_declaration
from hier_peft.data.tokenizer import encode, start_ids, with_start
from hier_peft.errors import HierPeftError
from hier_peft.taggers.framing import STATE_COMMENT

# The published models were trained on these exact words.
_NTP_INSTRUCTIONS = (
    "/- You are proving a theorem in Lean 4.\n"
    "You are given the following information:\n"
    "- The current proof state, inside [STATE]...[/STATE]\n\n"
    "Your task is to generate the next tactic in the proof.\n"
    "Put the next tactic inside [TAC]...[/TAC]\n"
    "-/\n"
)
_COMPLETE_THE_CODE = "Complete the following Lean 4 code:\n\n```lean4\n"
_FENCE = "```"

TEMPLATES = {
    "llmstep": "[GOAL]{state}[PROOFSTEP]{tactic}",
    "bfs-prover": "{state}:::{tactic}",
    "ntp": _NTP_INSTRUCTIONS + "[STATE]\n{state}\n[/STATE]\n[TAC]\n{tactic}\n[/TAC]",
}
PROMPT_FORMATS = (*TEMPLATES, "deepseek-prover", "chat")

_PLACEHOLDER = re.compile(r"(?<!\{)\{([a-z_]{3,})\}(?!\})")
_END_TOKEN = re.compile(r"<[|｜](?:end.?of.?(?:text|sentence)|im_end|eot_id|end)[|｜]>|</s>|<eos>|<end_of_turn>")


class PromptFormat:
    """Each method takes a proof state, or a Lean statement with its header; it tells them apart by itself."""

    stop_strings: tuple[str, ...] = ()
    """Generation may stop at any of these, as it does at the end token."""

    def __init__(self, name: str, tokenizer: Any = None) -> None:
        self.name = name
        """What `get_prompt_format` needs to give this format again."""
        self.tokenizer = tokenizer

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        raise NotImplementedError

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        """What the model should write after the prompt, before its end token."""
        raise NotImplementedError

    def prompt_ids(self, state_or_statement: str, tokenizer: Any = None) -> list[int]:
        """Exactly the ids that precede the target in training."""
        tokenizer = self._tokenizer(tokenizer)
        return with_start(encode(tokenizer, [self.prompt(state_or_statement, tokenizer)])[0], start_ids(tokenizer))

    def parse(self, generated_text: str) -> str:
        """The tactic or proof in the text that a model wrote after the prompt, its common indentation removed."""
        text = _END_TOKEN.split(generated_text, maxsplit=1)[0]
        for stop in (*self.stop_strings, getattr(self.tokenizer, "eos_token", None)):
            text = text.partition(stop)[0] if stop else text
        return textwrap.dedent(text).strip() if text.startswith(("  ", "\n")) else text.strip()

    def _tokenizer(self, tokenizer: Any) -> Any:
        if tokenizer is None and self.tokenizer is None:
            raise HierPeftError(f"The prompt format {self.name!r} needs a tokenizer here.")
        return self.tokenizer if tokenizer is None else tokenizer


def _normal_form(state_or_statement: str) -> tuple[str, bool]:
    """The text as the reader would give it, and whether it is a statement."""
    text = state_or_statement.replace("\r\n", "\n")
    return (open_statement(text), True) if is_statement(text) else (text.strip(), False)


class _TemplateFormat(PromptFormat):
    def __init__(self, name: str, template: str, tokenizer: Any) -> None:
        super().__init__(name, tokenizer)
        parts = _PLACEHOLDER.split(template)
        fields = [{"statement": "state", "proof": "tactic"}.get(field, field) for field in parts[1::2]]
        if fields not in (["state"], ["state", "tactic"]):
            raise HierPeftError(
                f"{name!r} is not a prompt format. Choose one of {', '.join(PROMPT_FORMATS)}, or give a template with "
                "one {state} (or {statement}) and then at most one {tactic} (or {proof}); write other braces twice."
            )
        literals = [part.replace("{{", "{").replace("}}", "}") for part in parts[::2]]
        self.before, self.between, self.after = [*literals, ""][:3]
        self.stop_strings = (self.after.strip(),) if self.after.strip() else ()

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        return self.before + _normal_form(state_or_statement)[0] + self.between

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        return target + self.after


class _DeepSeekFormat(PromptFormat):
    """Code to complete. A state stands in the comment from which DeepSeek-Prover-V1.5 resumes a proof."""

    stop_strings = (_FENCE,)

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        text, is_source = _normal_form(state_or_statement)
        code = text if is_source else f"  {STATE_COMMENT}\n{textwrap.indent(text, '    ')}\n  -/\n"
        return _COMPLETE_THE_CODE + code

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        return f"{target if is_statement(state_or_statement) else textwrap.indent(target, '  ')}\n{_FENCE}"


class _ChatFormat(PromptFormat):
    """One user turn in the tokenizer's chat template. A proof is answered with the whole theorem in a fence."""

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        return chat_prompt(self._tokenizer(tokenizer), self._question(state_or_statement))

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        text, is_source = _normal_form(state_or_statement)
        answer = f"{_FENCE}lean4\n{text}{target}\n{_FENCE}" if is_source else target
        return chat_completion(self._tokenizer(tokenizer), self._question(state_or_statement), answer)

    def prompt_ids(self, state_or_statement: str, tokenizer: Any = None) -> list[int]:
        tokenizer = self._tokenizer(tokenizer)
        return encode(tokenizer, [self.prompt(state_or_statement, tokenizer)])[0]  # the template has the start token

    def parse(self, generated_text: str) -> str:
        text = super().parse(generated_text).rpartition("</think>")[2]
        if fenced := text.split(_FENCE)[1::2]:
            text = fenced[-1].partition("\n")[2]
        if declaration := split_declaration(text):
            text = re.sub(r"\A\s*by\b", "", declaration[1])
        return textwrap.dedent(text).strip()

    def _question(self, state_or_statement: str) -> list[dict[str, str]]:
        text, is_source = _normal_form(state_or_statement)
        if is_source:
            content = f"{_COMPLETE_THE_CODE}{text}  sorry\n{_FENCE}"
        else:
            content = f"Give the next tactic for this proof state.\n\n{text}"
        return [{"role": "user", "content": content}]


def _render_chat(tokenizer: Any, messages: list[dict[str, str]], add_generation_prompt: bool) -> str:
    from jinja2 import TemplateError

    if not tokenizer.chat_template:
        raise HierPeftError(
            f"The tokenizer of {tokenizer.name_or_path or 'this model'} has no chat template, which chat rows and the "
            "prompt format 'chat' need. Choose an instruction-tuned model, or set tokenizer.chat_template."
        )
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=add_generation_prompt)
    except TemplateError as error:
        roles = [message["role"] for message in messages]
        raise HierPeftError(f"The chat template refuses a conversation with the roles {roles}: {error}") from error


def chat_prompt(tokenizer: Any, messages: list[dict[str, str]]) -> str:
    return _render_chat(tokenizer, messages, add_generation_prompt=True)


def chat_completion(tokenizer: Any, messages: list[dict[str, str]], answer: str) -> str:
    """The answer as the template writes it, with the token that ends the turn."""
    prompt = chat_prompt(tokenizer, messages)
    whole = _render_chat(tokenizer, [*messages, {"role": "assistant", "content": answer}], add_generation_prompt=False)
    if whole.startswith(prompt):
        return whole[len(prompt) :].rstrip()
    # Templates of reasoning models open a `<think>` in the prompt that a finished turn does not have.
    _, found, ending = whole.rpartition(answer.strip())
    return answer + (ending.rstrip() if found else "")


def get_prompt_format(name_or_template: str | PromptFormat = "llmstep", tokenizer: Any = None) -> PromptFormat:
    """A format by name, or from a template such as `"STATE:\\n{state}\\nTACTIC:\\n{tactic}"`."""
    if isinstance(name_or_template, PromptFormat):
        return name_or_template
    if name_or_template == "deepseek-prover":
        return _DeepSeekFormat(name_or_template, tokenizer)
    if name_or_template == "chat":
        chat = _ChatFormat(name_or_template, tokenizer)
        if tokenizer is not None:
            chat.prompt("⊢ True")  # a missing template is refused now, not after the data has been read
        return chat
    # A shell passes `\n` on as two characters.
    template = name_or_template if "\n" in name_or_template else name_or_template.replace("\\n", "\n")
    return _TemplateFormat(name_or_template, TEMPLATES.get(name_or_template, template), tokenizer)
