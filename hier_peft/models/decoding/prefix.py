"""Make a model's answers begin with a user's prefix, which may end inside a token.

Given as it is, `ome` would be tokens that the model has never seen before `ga`. So only the prefix's whole words join
the prompt. The model writes the last word itself, and may only choose tokens that agree with it. Tokens are compared
in the vocabulary's own spelling, in which a part of a character is text like any other.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from hier_peft.data.prompts.tokenizer import encode_continuations
from hier_peft.models.decoding.decoders import Tokens

_LAST_WORD = re.compile(r"\s*\S*\Z")
_BYTE = re.compile("<0x[0-9A-F]{2}>")
_MAX_OPEN_TOKENS = 8


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.spellings = {token: _spelling(piece) for piece, token in tokenizer.get_vocab().items()}
        self._tokens: dict[bytes, list[int]] = {}
        for token in self.spellings.keys() - set(tokenizer.all_special_ids):
            self._tokens.setdefault(self.spellings[token], []).append(token)
        self._ordered = sorted(self._tokens)

    def opening(self, text: str) -> "Opening":
        tokens, words = encode_continuations(self._tokenizer, [text, _LAST_WORD.sub("", text, count=1)])
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(tokens[:-1], words, strict=False)))
        settled = max(shared, len(tokens) - _MAX_OPEN_TOKENS)
        return Opening(self, tuple(tokens[:settled]), b"".join(self.spellings[token] for token in tokens[settled:]))

    def agreeing_with(self, rest: bytes) -> list[int]:
        shorter = (rest[:length] for length in range(1, len(rest)))
        following = map(self._ordered.__getitem__, range(bisect_left(self._ordered, rest), len(self._ordered)))
        longer = takewhile(lambda spelling: spelling.startswith(rest), following)
        return [token for spelling in (*shorter, *longer) for token in self._tokens.get(spelling, ())]


def _spelling(piece: str) -> bytes:
    """SentencePiece names single bytes as in `<0xE2>`."""
    return bytes.fromhex(piece[3:5]) if _BYTE.fullmatch(piece) else piece.encode()


@dataclass(frozen=True)
class Opening:
    """`settled` follows the prompt, and the model has to go on with `rest`."""

    vocabulary: Vocabulary
    settled: Tokens
    rest: bytes

    def allowed_after(self, tokens: Tokens) -> list[int] | None:
        """None once the prefix is complete."""
        written = sum(len(self.vocabulary.spellings.get(token, b"")) for token in tokens[: len(self.rest)])
        return self.vocabulary.agreeing_with(self.rest[written:]) if written < len(self.rest) else None
