"""A folder's README.md, which we share with the user, PEFT and the Trainer. The user's text in it is never lost."""

import functools
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, ModelCardData

from hier_peft.common.files import digest, write_whole

CARD_NAME = "README.md"
TAGS = ["hier_peft", "theorem-proving", "arxiv:2504.19188"]
_CHECK = re.compile(r"<!-- Rewritten at every save, unless edited\. (\w+) -->\s*")
# Pushing fills in the repository's name, and PEFT adds its version.
_NO_EDIT = re.compile(r"""(?<=from_pretrained\()(?:base, )?".*?"|^- PEFT \S+""", re.MULTILINE)
_FROM_PEFT = re.compile(r"### Framework versions|- PEFT \S+")
_TRL_QUICK_START = re.compile(
    r'## Quick start\s+```python\s+from transformers import pipeline\s+question = "If you had a time machine[^`]*```\s*'
)


class Block:
    """The part of a card that one program wrote, between two comments. A digest shows whether it has been edited."""

    def __init__(self, writer: str) -> None:
        self._start, self._end = f"<!-- {writer}: start -->", f"<!-- {writer}: end -->"
        self._pattern = re.compile(f"{self._start}((?:(?!{self._start}).)*?){self._end}", re.DOTALL)

    def put(self, text: str, content: str, at_top: bool) -> str:
        """`text` with `content` in this block. An earlier content that was edited stays, as the user's own text."""
        block = self._marked(content) if content.strip() else ""
        parts = [block, text] if at_top else [text, block]
        if found := self._pattern.search(text):
            edited = _CHECK.sub("", found[1], count=1) if self.is_edited(text) else ""
            parts = [text[: found.start()], block, edited, text[found.end() :]]
        return "\n" + "\n\n".join(part.strip("\r\n") for part in parts if part.strip()) + "\n"

    def changed(self, text: str, change: Callable[[str], str]) -> str:
        """`text` with `change` applied inside this block."""
        if self.is_edited(text):
            return self._pattern.sub(lambda found: self._start + change(found[1]) + self._end, text, count=1)
        return self._pattern.sub(lambda found: self._marked(change(_CHECK.sub("", found[1], count=1))), text, count=1)

    def is_edited(self, text: str) -> bool:
        found = self._pattern.search(text)
        check = found and _CHECK.search(found[1])
        return bool(found and check and check[1] != _digest(found[1].replace(check[0], "")))

    def _marked(self, content: str) -> str:
        check = f"<!-- Rewritten at every save, unless edited. {_digest(content)} -->"
        return f"{self._start}\n{check}\n{content.strip()}\n{self._end}"


OURS, TRAINERS = Block("hier_peft"), Block("trainer")


def _digest(content: str) -> str:
    return digest(_NO_EDIT.sub("", content).split())[:8]


def read_card(path: Path) -> Any:
    return ModelCard.load(path) if path.is_file() else ModelCard(f"---\n{ModelCardData(tags=TAGS).to_yaml()}\n---\n")


def fault_of(path: Path) -> str | None:
    """Why the card's front matter cannot be read, if it cannot."""
    try:
        read_card(path)
    except (ValueError, TypeError, yaml.YAMLError) as error:
        return " ".join(str(error).split())
    return None


def without_boilerplate(text: str) -> str:
    """PEFT writes the hub's blank form for a new adapter, and TRL a chat. A form that is filled in is the user's."""
    return "" if _FROM_PEFT.sub("", text).split() == _blank_form() else _TRL_QUICK_START.sub("", text)


@functools.cache
def _blank_form() -> list[str]:
    return ModelCard.from_template(ModelCardData()).text.split()


@contextmanager
def keeping_card(folder: Path, from_trainer: bool) -> Iterator[None]:
    """PEFT replaces a card's tags, and a Trainer all of it. What either writes in the block is added to the card."""
    path = folder / CARD_NAME
    if fault_of(path):  # Both stop saving at a card that they cannot parse, so they must not see it.
        aside = path.rename(folder / f"README.{uuid.uuid4().hex}.md")
        try:
            yield
        finally:
            aside.replace(path)
        return
    content, before = path.read_bytes() if path.is_file() else None, read_card(path)
    try:
        yield
    except BaseException:
        if content is not None:
            write_whole(path, content)
        raise
    if not path.is_file() or path.read_bytes() == content:
        return
    card = ModelCard.load(path)
    own_tags = [tag for tag in before.data.get("tags") or [] if not tag.startswith("base_model:")]
    card.data["tags"] = list(dict.fromkeys([*own_tags, *(card.data.get("tags") or [])]))
    if before.data.eval_results and not card.data.eval_results:
        card.data.eval_results, card.data.model_name = before.data.eval_results, before.data.model_name
    for key, value in before.data.to_dict().items():
        if not card.data.get(key) and key != "model-index":
            card.data[key] = value
    if from_trainer:
        card.text = TRAINERS.put(without_boilerplate(before.text), _TRL_QUICK_START.sub("", card.text), at_top=False)
    write_whole(path, str(card))
