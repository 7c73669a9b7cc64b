"""From token ids to levels.

Ids need not re-encode to themselves, and a token may hold a part of a character. So nothing is encoded: each id is
turned into its own bytes, their concatenation is tagged, and the spans' edges are looked up among the tokens' edges.
"""

import contextlib
import operator
import re
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Any

from hier_peft.common.levels import AUTO, NO_LEVEL
from hier_peft.taggers.registry import get_tagger
from hier_peft.taggers.spans import Tagger

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level vocabularies write a printable byte as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE_BYTES = [*range(33), *range(127, 161), 173]
_BYTE_LEVEL_TO_LATIN_1 = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE_BYTES)}

_bytes_by_tokenizer: "weakref.WeakKeyDictionary[Any, dict[int, bytes]]" = weakref.WeakKeyDictionary()


class TokenTagger:
    """Called with one example's ids, without padding, it returns a level for each.

    A token takes the level of its first character that is not white space. One with no such character, or with an
    id that the tokenizer does not know, takes the level of the text before it.
    """

    def __init__(self, tokenizer: Any, tagger: str | Tagger = AUTO) -> None:
        self.tokenizer = tokenizer
        self.tagger = get_tagger(tagger)
        self._known = _bytes_by_tokenizer.setdefault(tokenizer, {})

    def __call__(self, input_ids: Sequence[int]) -> list[int]:
        pieces = self._pieces(input_ids.tolist() if hasattr(input_ids, "tolist") else input_ids)
        data = b"".join(pieces)
        text = data.decode(errors="surrogateescape")
        spans = self.tagger.tag(text)
        token_ends = list(accumulate(map(len, pieces)))
        levels: list[int] = []
        level = int(spans[0].level) if spans else 0
        character = byte = 0
        for start, end, next_level in spans:
            visible = end - len(text[start:end].lstrip())
            if visible == end:
                continue
            byte += len(text[character:visible].encode(errors="surrogateescape"))
            character = visible
            token = bisect_right(token_ends, byte)
            if data[token_ends[token - 1] if token else 0 : byte].decode(errors="replace").strip():
                token += 1  # this token shows something of the span before
            levels += [level] * (token - len(levels))
            level = int(next_level)
        return levels + [level] * (len(pieces) - len(levels))

    def text(self, input_ids: Sequence[int]) -> str:
        """The text of these ids, less those that the tokenizer does not know."""
        return b"".join(self._pieces(input_ids)).decode(errors="replace")

    def _pieces(self, ids: Sequence[int]) -> list[bytes]:
        try:
            return list(map(self._known.__getitem__, ids))
        except KeyError:
            self._learn({int(token_id) for token_id in ids if token_id not in self._known})
            return [self._known.get(int(token_id), b"") for token_id in ids]

    def _learn(self, ids: Iterable[int]) -> None:
        # Decoders strip the space that starts a text, so each token is decoded behind another.
        anchor = self.tokenizer.encode("a", add_special_tokens=False)[-1:]
        skipped = len(self._decode(anchor))
        for token_id in ids:
            # A model's embedding may have more rows than its tokenizer has tokens, and each kind objects in its way.
            with contextlib.suppress(IndexError, KeyError, OverflowError, ValueError):
                if token_id >= 0 and (token := self.tokenizer.convert_ids_to_tokens(token_id)) is not None:
                    self._known[token_id] = _token_bytes(token, self._decode([*anchor, token_id])[skipped:])

    def _decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def _token_bytes(token: str | bytes, decoded: str) -> bytes:
    """What the token decodes to; or, if it holds a part of a character, the bytes that its spelling stands for."""
    if isinstance(token, bytes):
        return token
    if not decoded or "\ufffd" in decoded:
        if fallback := _FALLBACK_BYTE.fullmatch(token):
            return bytes.fromhex(fallback[1])
        with contextlib.suppress(UnicodeEncodeError):
            return token.translate(_BYTE_LEVEL_TO_LATIN_1).encode("latin-1")
    return decoded.encode(errors="replace")


def token_levels(
    input_ids: Sequence[int], tokenizer: "PreTrainedTokenizerBase", tagger: str | Tagger = AUTO
) -> list[int]:
    """Find the level of each token of one example.

    Args:
        input_ids: The example's ids, without padding.
        tokenizer: The tokenizer that made them.
        tagger: A tagger or its name.

    Returns:
        A number from 0 (context) to 4 (goal) for each id.

    Example:
        >>> hier_peft.token_levels(tokenizer("[GOAL]⊢ True[PROOFSTEP]").input_ids, tokenizer)
        [0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4, 4]
    """
    return TokenTagger(tokenizer, tagger)(input_ids)


def has_limited_pair(levels: Iterable[int]) -> bool:
    """Whether some token follows one of a higher level. Without such a pair, an example's flow loss is zero."""
    return any(starmap(operator.gt, pairwise(level for level in levels if level != NO_LEVEL)))
