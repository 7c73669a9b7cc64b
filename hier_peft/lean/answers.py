"""Asking Lean's gate about a proof or a whole answer, and what is made of its reply."""

import re
from collections.abc import Sequence
from typing import Any

from hier_peft.common.lean_text.syntax import HOLE_WORD, mask_code
from hier_peft.lean.excerpts import step_text
from hier_peft.lean.results import FailureKind, Proved
from hier_peft.lean.source import Command, Source
from hier_peft.lean.worker import Reply, RequestError

_SENTENCE = re.compile(r"^[*#\d. ]*+[A-Z][a-z]*+[ ,].*[.!:*]$", re.MULTILINE)


def check_tactics(source: Source, command: Command, tactics: tuple[str, ...], timeout: float) -> Proved:
    declaration = source.with_proof(command, "\n".join(tactics))
    fields = source.in_place_of(command, declaration) | _question(source, command)
    _, reply = source.worker.request("check", timeout, **fields)
    return Proved(tactics, declaration, source.text(0, command.start) + declaration + "\n", reply)


def check_pieces(source: Source, command: Command, pieces: Sequence[str], timeout: float) -> Proved:
    reply = request_answer(source, command, pieces, timeout, is_trusted=False)
    data = reply["text"].encode()
    if HOLE_WORD.search(_SENTENCE.sub("", mask_code(data[reply["stop"] :].decode()))):
        raise RequestError(FailureKind.UNSOUND, "its code goes on with a `sorry` after the proof")
    # An answer that has a part of the header in other words takes that part's place.
    before = source.text(0, command.start if reply["start"] is None else reply["start"]).rstrip(" ")
    if before and not before.endswith("\n"):
        before += "\n"
    code = "\n\n".join(reply["commands"])
    tactics = tuple(step_text(data, step) for step in reply["steps"])
    return Proved(tactics, code.strip(), f"{before}{code}\n", reply)


def request_answer(source: Source, command: Command, pieces: Sequence[str], timeout: float, is_trusted: bool) -> Reply:
    """A trusted answer may run code and use axioms, so that its passing shows only that it states the theorem."""
    header = [earlier.place for earlier in source.commands if earlier.start < command.start]
    fields = {"header": header, "pieces": pieces, "trusted": is_trusted, **_question(source, command)}
    return source.worker.request("answer", timeout, **fields)[1]


def _question(source: Source, command: Command) -> dict[str, Any]:
    """Lean poses this before it reads the answer."""
    return {"place": command.place, "statement": " " * source.column(command.start) + source.statement_of(command)}
