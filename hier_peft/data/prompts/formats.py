"""Prompt formats: how a state or a statement is shown to a model, and how its answer is read back."""

import copy
import re
import textwrap
from bisect import bisect_left
from typing import Any

from hier_peft.common.config import DEEPSEEK, DEEPSEEK_BARE, DEEPSEEK_STEPS
from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import PosedStatement, is_statement, open_statement, split_declaration
from hier_peft.common.lean_text.syntax import STATE_COMMENT
from hier_peft.data.prompts.answers import FENCE, before_end_token, code_in_answer
from hier_peft.data.prompts.background import entry_ends
from hier_peft.data.prompts.chat import chat_completion, chat_prompt, turn
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.published import COMPLETE_THE_CODE, PUBLISHED
from hier_peft.data.prompts.tokenizer import encode, start_ids, with_start
from hier_peft.taggers.behind_context import OPENING, frame_of
from hier_peft.taggers.framing import split_template

# The published models were trained on these exact words.
_NTP_INSTRUCTIONS = (
    "/- You are proving a theorem in Lean 4.\n"
    "You are given the following information:\n"
    "- The current proof state, inside [STATE]...[/STATE]\n\n"
    "Your task is to generate the next tactic in the proof.\n"
    "Put the next tactic inside [TAC]...[/TAC]\n"
    "-/\n"
)
ASK_FOR_TACTIC = "Give the next tactic for this proof state.\n\n"

TEMPLATES = {
    "llmstep": "[GOAL]{state}[PROOFSTEP]{tactic}",
    "context": "[CONTEXT]{context}[GOAL]{state}[PROOFSTEP]{tactic}",
    "bfs-prover": "{state}:::{tactic}",
    "ntp": _NTP_INSTRUCTIONS + "[STATE]\n{state}\n[/STATE]\n[TAC]\n{tactic}\n[/TAC]",
    "reprover": "[GOAL]\n{state}\n[PROOFSTEP]\n{tactic}",
    "internlm-step-prover": (
        "<|im_start|>user\n---\nNAME: {name}\n\n---\nPROOF_BEFORE: {proof_so_far}\n\n---\nSTATE_BEFORE: {state}\n\n"
        "---\nTACTIC: <|im_end|>\n<|im_start|>assistant\n{tactic}<|im_end|>"
    ),
}
PROMPT_FORMATS = (*TEMPLATES, DEEPSEEK, DEEPSEEK_STEPS, DEEPSEEK_BARE, "chat", *PUBLISHED)
CONTEXT_FIELDS = ("name", "declaration", "proof_so_far", "context")
_TOKENS_FOR_TACTIC = 128


class PromptFormat:
    """Each method takes a proof state, or a Lean statement with its header; it tells them apart by itself."""

    stop_strings: tuple[str, ...] = ()
    """Generation may stop at any of these, as it does at the end token."""
    fields: tuple[str, ...] = ()
    """What it shows of a state's `ProofContext`. `at` fills them in."""
    needs_fields = True
    """Whether a step that lacks one of them cannot be trained on."""
    writes_rest_of_proof = False
    """Whether the answer to a state is all the rest of the proof, and not one tactic."""
    may_restate_theorem = False
    """Whether the answer to a state may be a whole theorem."""
    opens_proofs_with_state = False
    """Whether a model that is to write a whole proof is shown the first state."""
    is_chat = False
    """Whether the tokenizer's chat template frames its prompts."""

    def __init__(self, name: str, tokenizer: Any = None) -> None:
        self.name = name
        """What `get_prompt_format` needs to give this format again."""
        self.tokenizer = tokenizer

    def at(self, context: ProofContext | None) -> "PromptFormat":
        """This format for a state that stands in `context`. Fields that are not known stay empty."""
        return self

    def for_length(self, max_length: int) -> "PromptFormat":
        """This format as a model is trained on it, and saved with it, if examples have at most so many tokens."""
        return self

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        raise NotImplementedError

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        """What the model should write after the prompt, before its end token."""
        raise NotImplementedError

    def prompt_for_trl(self, state_or_statement: str) -> str | list[dict[str, str]]:
        """As text, or as messages where TRL is to apply the chat template."""
        return self.prompt(state_or_statement)

    def answer_for_trl(self, state_or_statement: str, answer: str | tuple[str, ...]) -> str | list[dict[str, str]]:
        """`answer` is a tactic, or what `code_in` has found of a whole proof."""
        if isinstance(answer, str):
            return self.completion(state_or_statement, answer)
        return "".join((*answer, *self.stop_strings[:1]))

    def could_write(self, prompt: str) -> bool:
        """Whether a finished prompt is in this format; for a chat, whether a user's turn is."""
        return False

    def prompt_ids(self, state_or_statement: str, tokenizer: Any = None) -> list[int]:
        """Exactly the ids that precede the target in training."""
        tokenizer = self._tokenizer(tokenizer)
        return with_start(encode(tokenizer, [self.prompt(state_or_statement, tokenizer)])[0], start_ids(tokenizer))

    def code_in(self, generated_text: str) -> list[str]:
        """The Lean code in the text that a model wrote after the prompt, as it was written. A chat may have several."""
        return [self._before_end(generated_text)]

    def parse(self, generated_text: str) -> str:
        """The tactic or proof in that text, its common indentation removed, as far as one can tell without Lean."""
        text = self._before_end(generated_text)
        return textwrap.dedent(text).strip() if text.startswith(("  ", "\n")) else text.strip()

    def _before_end(self, generated_text: str) -> str:
        text = before_end_token(generated_text, getattr(self.tokenizer, "eos_token", None))
        for stop in self.stop_strings:
            text = text.partition(stop)[0]
        return text

    def _tokenizer(self, tokenizer: Any) -> Any:
        if tokenizer is None and self.tokenizer is None:
            raise HierPeftError(f"The prompt format {self.name!r} needs a tokenizer here.")
        return self.tokenizer if tokenizer is None else tokenizer


def _normal_form(state_or_statement: str) -> tuple[str, bool]:
    """The text as the reader would give it, and whether it is a statement."""
    if isinstance(state_or_statement, PosedStatement):
        return state_or_statement + "\n", True
    text = state_or_statement.replace("\r\n", "\n")
    return (open_statement(text), True) if is_statement(text) else (text.strip(), False)


class _TemplateFormat(PromptFormat):
    def __init__(self, name: str, template: str, tokenizer: Any) -> None:
        super().__init__(name, tokenizer)
        self._template, (self._literals, written) = template, split_template(template)
        fields = [{"statement": "state", "proof": "tactic"}.get(field, field.partition(":")[0]) for field in written]
        self._most_tokens = next((int(field.partition(":")[2]) for field in written if ":" in field), None)
        """`{context:300}` shows only as many entries as keep the whole prompt within 300 tokens."""
        self._frame = frame_of(template)
        self.after = self._literals.pop() if fields[-1:] == ["tactic"] and fields.pop() else ""
        if [field for field in fields if field not in CONTEXT_FIELDS] != ["state"]:
            raise HierPeftError(
                f"{name!r} is not a prompt format. Choose one of {', '.join(PROMPT_FORMATS)}, or give a template with "
                "one {state} (or {statement}), any of {name}, {declaration}, {proof_so_far} and {context}, and last at "
                "most one {tactic} (or {proof}); write other braces twice."
            )
        if self._frame and not (
            self._frame[1].strip() and fields.count("context") == 1 and fields.index("context") < fields.index("state")
        ):
            raise HierPeftError(
                f"In {name!r}, {{context}} must stand once, before {{state}}, and be followed by words of your "
                "own, such as [GOAL]. Those show a tagger where the context ends."
            )
        self._slots = fields
        self._values: dict[str, str] = {}
        self.fields = tuple(field for field in CONTEXT_FIELDS if field in fields)
        self.stop_strings = (self.after.strip(),) if self.after.strip() else ()

    def at(self, context: ProofContext | None) -> PromptFormat:
        if context is None or not self.fields:
            return self
        filled = copy.copy(self)
        filled._values = {field: context.known(field) or "" for field in self.fields}
        if self._frame:  # A tagger would take these for the context's end, or for the next example's.
            filled._values["context"] = filled._values["context"].replace(self._frame[1], " ").replace(OPENING, " ")
        return filled

    def for_length(self, max_length: int) -> PromptFormat:
        # A search does not know the tactic's length, so the context's must not depend on it.
        if self._frame is None or self._most_tokens is not None:
            return self
        most = max_length - min(max_length // 4, _TOKENS_FOR_TACTIC)
        return get_prompt_format(re.sub(r"(?<!\{)\{context\}", f"{{context:{most}}}", self._template), self.tokenizer)

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        values = {**self._values, "state": _normal_form(state_or_statement)[0]}
        tokenizer, context = self.tokenizer if tokenizer is None else tokenizer, values.get("context")
        if not context or (most := self._most_tokens) is None or tokenizer is None:
            return self._filled_in(values)

        def cut_at(end: int) -> str:
            return self._filled_in({**values, "context": context[:end].rstrip()})

        ends = entry_ends(context)
        too_long = bisect_left(ends, True, lo=1, key=lambda end: len(encode(tokenizer, [cut_at(end)])[0]) > most)
        return cut_at(ends[too_long - 1])

    def _filled_in(self, values: dict[str, str]) -> str:
        pairs = zip(self._slots, self._literals[1:], strict=True)
        return self._literals[0] + "".join(values.get(slot, "") + literal for slot, literal in pairs)

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        return target + self.after

    def could_write(self, prompt: str) -> bool:
        first, *between, last = self._literals
        return prompt.startswith(first) and prompt.endswith(last) and all(part in prompt for part in between)


class _DeepSeekFormat(PromptFormat):
    """Code to complete. A state stands in the comment from which DeepSeek-Prover-V1.5 resumes a proof.

    The comment follows the theorem and the proof so far. Where those are not known, and in the bare layout, it stands
    alone, and the answer is one tactic.
    """

    stop_strings = (FENCE,)

    def __init__(self, name: str, tokenizer: Any) -> None:
        super().__init__(name, tokenizer)
        self.fields = () if name == DEEPSEEK_BARE else ("declaration", "proof_so_far")
        self.needs_fields = self.opens_proofs_with_state = name == DEEPSEEK_STEPS
        self._context = ProofContext()

    def at(self, context: ProofContext | None) -> PromptFormat:
        if context is None or not self.fields or context.declaration is None or context.proof_so_far is None:
            return self
        filled = copy.copy(self)
        filled._context, filled.writes_rest_of_proof = context, True
        return filled

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        text, is_source = _normal_form(state_or_statement)
        if is_source:
            return COMPLETE_THE_CODE + text
        context = self._context
        lines = [context.declaration or "", *(_as_proof_line(tactic) for tactic in context.proof_so_far or ())]
        code = context.header + "".join(f"{line}\n" for line in lines if line)
        # DeepSeek-Prover indents even the empty line between two goals.
        state = textwrap.indent(text, "    ", lambda line: self.writes_rest_of_proof or bool(line.strip()))
        return f"{COMPLETE_THE_CODE}{code}  {STATE_COMMENT}\n{state}\n  -/\n"

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        if not is_statement(state_or_statement):
            target = "\n".join(map(_as_proof_line, (target, *self._context.rest_of_proof[1:])))
        return f"{target}\n{FENCE}"

    def could_write(self, prompt: str) -> bool:
        return prompt.startswith(COMPLETE_THE_CODE) and prompt.count(FENCE) == 1


def _as_proof_line(tactic: str) -> str:
    return textwrap.indent(tactic, "  ")


def deepseek_layout_of(example_text: str) -> str | None:
    """The layout that a training example is in, or None if it has no state comment."""
    if f":= by\n  {STATE_COMMENT}" in example_text:
        return DEEPSEEK_STEPS
    if f"{COMPLETE_THE_CODE}  {STATE_COMMENT}" in example_text:
        return DEEPSEEK_BARE
    return DEEPSEEK if STATE_COMMENT in example_text else None


class _ChatFormat(PromptFormat):
    """One user turn in the tokenizer's chat template. A proof is answered with the whole theorem in a fence."""

    may_restate_theorem = is_chat = True

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        return chat_prompt(self._tokenizer(tokenizer), self._question(state_or_statement))

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        text, is_source = _normal_form(state_or_statement)
        answer = f"{FENCE}lean4\n{text}{target}\n{FENCE}" if is_source else target
        return chat_completion(self._tokenizer(tokenizer), self._question(state_or_statement), answer)

    def prompt_ids(self, state_or_statement: str, tokenizer: Any = None) -> list[int]:
        tokenizer = self._tokenizer(tokenizer)
        return encode(tokenizer, [self.prompt(state_or_statement, tokenizer)])[0]  # the template has the start token

    def prompt_for_trl(self, state_or_statement: str) -> list[dict[str, str]]:
        return self._question(state_or_statement)

    def answer_for_trl(self, state_or_statement: str, answer: str | tuple[str, ...]) -> list[dict[str, str]]:
        fences = (f"{FENCE}lean4\n{code.rstrip()}\n{FENCE}" for code in answer)
        return [turn("assistant", answer if isinstance(answer, str) else "\n\n".join(fences))]

    def could_write(self, prompt: str) -> bool:
        return prompt.startswith(ASK_FOR_TACTIC) or (prompt.startswith(COMPLETE_THE_CODE) and prompt.endswith(FENCE))

    def code_in(self, generated_text: str) -> list[str]:
        return code_in_answer(generated_text, end_token=getattr(self.tokenizer, "eos_token", None))

    def parse(self, generated_text: str) -> str:
        text = self.code_in(generated_text)[-1]
        if declaration := split_declaration(text):
            text = re.sub(r"\A\s*by\b", "", declaration[1])
        return textwrap.dedent(text).strip()

    def _question(self, state_or_statement: str) -> list[dict[str, str]]:
        text, is_source = _normal_form(state_or_statement)
        content = f"{COMPLETE_THE_CODE}{text}  sorry\n{FENCE}" if is_source else ASK_FOR_TACTIC + text
        return [{"role": "user", "content": content}]


def _published_question(name: str, statement: str) -> str:
    text, is_source = _normal_form(statement)
    if not is_source:
        raise HierPeftError(only_whole_proofs(name))
    return PUBLISHED[name].ask(text)


def only_whole_proofs(name: str) -> str:
    return (
        f"The prompt format {name} asks for the whole proof of a theorem, and shows no proof state. "
        "Search with --strategy whole-proof, train on whole proofs, or name another --prompt-format."
    )


class _PublishedCompletion(PromptFormat):
    stop_strings = (FENCE,)

    def prompt(self, state_or_statement: str, tokenizer: Any = None) -> str:
        return _published_question(self.name, state_or_statement)

    def completion(self, state_or_statement: str, target: str, tokenizer: Any = None) -> str:
        return f"{target}\n{FENCE}"


class _PublishedChat(_ChatFormat):
    def could_write(self, prompt: str) -> bool:
        return False

    def _question(self, state_or_statement: str) -> list[dict[str, str]]:
        system = [turn("system", text)] if (text := PUBLISHED[self.name].system) else []
        return [*system, turn("user", _published_question(self.name, state_or_statement))]


def is_chat_format(name: str) -> bool:
    return name == "chat" or (name in PUBLISHED and PUBLISHED[name].is_chat)


def get_prompt_format(name_or_template: str | PromptFormat = "llmstep", tokenizer: Any = None) -> PromptFormat:
    """A format by name, or from a template such as `"STATE:\\n{state}\\nTACTIC:\\n{tactic}"`."""
    if isinstance(name_or_template, PromptFormat):
        return name_or_template
    if name_or_template in (DEEPSEEK, DEEPSEEK_STEPS, DEEPSEEK_BARE):
        return _DeepSeekFormat(name_or_template, tokenizer)
    if is_chat_format(name_or_template):
        chat = (_PublishedChat if name_or_template in PUBLISHED else _ChatFormat)(name_or_template, tokenizer)
        if tokenizer is not None:
            chat.prompt("theorem t : True")  # a missing template is refused now, not after the data has been read
        return chat
    if name_or_template in PUBLISHED:
        return _PublishedCompletion(name_or_template, tokenizer)
    return _TemplateFormat(name_or_template, TEMPLATES.get(name_or_template, name_or_template), tokenizer)
