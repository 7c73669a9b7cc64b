"""The example on a model card: a prompt, and a few lines that answer it with the stock libraries alone."""

import json
import re
from dataclasses import dataclass
from typing import Any

from hier_peft.common.config import HierarchyConfig
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.data.prompts.tokenizer import encode, start_ids, with_start
from hier_peft.taggers.guess import family_of

REPOSITORY_PLACEHOLDER = "this-folder-or-repository"
_NAMING_BASE = 'config.base_model_name_or_path = "your-copy-of-the-base"'
_STATES = {
    "lean": "p q : Prop\nh : p ∧ q\n⊢ q ∧ p",
    "coq": f"1 goal\n\n  p, q : Prop\n  h : p /\\ q\n  {'=' * 28}\n  q /\\ p",
    "isabelle": "proof (prove)\nusing this:\n  p \\<and> q\n\ngoal (1 subgoal):\n 1. q \\<and> p",
}
_CONTEXT = ProofContext(name="swap", declaration="theorem swap (p q : Prop) (h : p ∧ q) : q ∧ p := by", proof_so_far=())
_LOADING = re.compile(r"(?s)(?<=```python\n)from (?:peft|transformers) import .*?\ntokenizer = .*?\)(?=\r?\n)")
_NAMED = re.compile(r'''(?m)^((?:model|tokenizer|config) = \w+\.from_pretrained\((?:base, )?)"(?:[^"\\]|\\.)*"''')


@dataclass(frozen=True)
class Loading:
    name: str = REPOSITORY_PLACEHOLDER
    is_adapter: bool = False
    vocabulary_size: int | None = None
    """Set if an adapter brings embeddings. PEFT's one-line loader fails on those that are padded or smaller."""
    has_tokenizer: bool = True
    in_float32: bool = False
    """A base loads in the precision that it was published in, which ruins some small ones."""
    subfolder: str = ""
    """Of an adapter that has a name of its own."""
    names_base: bool = False
    """Whether the reader has to say where the base is."""

    def __str__(self) -> str:
        name = json.dumps(self.name)
        whole = "from transformers import AutoModelForCausalLM, AutoTokenizer\n"
        is_one_line = self.vocabulary_size is None and not (self.subfolder or self.names_base)
        if not self.is_adapter:
            lines = [whole, f"model = AutoModelForCausalLM.from_pretrained({name})"]
        elif is_one_line:
            cast = ".float()" if self.in_float32 else ""
            lines = [
                "from peft import AutoPeftModelForCausalLM\nfrom transformers import AutoTokenizer\n",
                f"model = AutoPeftModelForCausalLM.from_pretrained({name}){cast}",
            ]
        else:
            place = f"{name}, subfolder={json.dumps(self.subfolder)}" if self.subfolder else name
            dtype = ', dtype="float32"' if self.in_float32 else ""
            lines = [
                f"from peft import PeftConfig, PeftModel\n{whole}",
                f"config = PeftConfig.from_pretrained({place})",
            ]
            if self.names_base:
                lines.append(_NAMING_BASE)
            lines.append(f"base = AutoModelForCausalLM.from_pretrained(config.base_model_name_or_path{dtype})")
            if self.vocabulary_size is not None:
                lines.append(f"base.resize_token_embeddings({self.vocabulary_size})")
            lines.append(f"model = PeftModel.from_pretrained(base, {place})")
        takes_bases = self.is_adapter and not self.has_tokenizer and self.vocabulary_size is None
        source = "model.config.name_or_path" if takes_bases else name
        return "\n".join([*lines, f"tokenizer = AutoTokenizer.from_pretrained({source})"])


def usage(loading: Loading, prompt_format: PromptFormat | None, tokenizer: Any, config: HierarchyConfig) -> str:
    family = family_of(str(config.tagger))
    state, start_token = _STATES.get(family, _STATES["lean"]), config.start_token
    context = ProofContext(_CONTEXT.name) if family in ("coq", "isabelle") else _CONTEXT
    if prompt_format is None:
        prompt, lead = state, "Its prompt format was not recorded, so wrap this proof state as your training data did:"
    else:
        asked = str(_CONTEXT.declaration) if prompt_format.name in PUBLISHED else state
        prompt, lead = prompt_format.at(context).prompt(asked, tokenizer), "It answers a prompt such as this one:"
    text, options = _as_trained(prompt, tokenizer, start_token, bool(prompt_format and prompt_format.is_chat))
    stop = "".join(f".split({_literal(stop)})[0]" for stop in (prompt_format.stop_strings if prompt_format else ()))
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", prompt)))
    return "\n".join(
        [
            "## How to load and use it\n",
            f"No mask is applied at inference, and `hier_peft` is not needed. {lead}\n",
            f"{fence}text\n{prompt.rstrip().replace('-->', '-- >')}\n{fence}\n",
            f"```python\n{loading}\n",
            f"prompt = {_literal(text)}",
            f'ids = tokenizer(prompt, return_tensors="pt"{options}).input_ids',
            "output = model.generate(input_ids=ids, max_new_tokens=64, do_sample=False, "
            "eos_token_id=tokenizer.eos_token_id)",
            f"print(tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True){stop}.strip())\n```",
        ]
    )


def _as_trained(prompt: str, tokenizer: Any, start_token: bool | None, is_chat: bool) -> tuple[str, str]:
    """The text and the tokenizer's options that give the ids of training."""
    if tokenizer is None:
        return prompt, ""
    has_start = not is_chat and (bool(start_ids(tokenizer)) if start_token is None else start_token)
    start = start_ids(tokenizer) or [tokenizer.bos_token_id]
    ids = encode(tokenizer, [prompt])[0]
    wanted = with_start(ids, start) if has_start else ids
    if tokenizer.encode(prompt) == wanted:
        return prompt, ""
    return (prompt if wanted == ids else tokenizer.decode(start) + prompt), ", add_special_tokens=False"


def _literal(text: str) -> str:
    """A Python string that closes neither a fence nor a comment of the card."""
    return json.dumps(text, ensure_ascii=False).replace("-->", "--\\x3e").replace("```", "\\x60" * 3)


def naming(section: str, name: str) -> str:
    return _NAMED.sub(lambda found: found[1] + json.dumps(name), section)


def naming_base(section: str) -> str:
    """The section with a line in which the reader names the adapter's base."""

    def with_line(found: re.Match[str]) -> str:
        code = found[0]
        if "AutoPeftModel" not in code:
            return code.replace("\nbase = ", f"\n{_NAMING_BASE}\nbase = ")
        has_tokenizer, in_float32 = "name_or_path" not in code, ".float()" in code
        return str(Loading(is_adapter=True, has_tokenizer=has_tokenizer, in_float32=in_float32, names_base=True))

    return _LOADING.sub(with_line, section.replace("\r\n", "\n"), count=1)


def loading_whole_model(section: str) -> str:
    return _LOADING.sub(lambda _: str(Loading()), section.replace("\r\n", "\n"), count=1)
