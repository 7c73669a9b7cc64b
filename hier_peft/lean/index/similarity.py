"""Ranking goals by the words and pairs of words that they share with one, the rare ones counting most.

A goal may only meet what stands above it, and must rank that the same whatever stands below. So how rare a word is,
is counted anew for each query, in the first so many texts. A sorted array gives those counts at once.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hier_peft.common.lean_text.goals import WORD, Goal

Terms = np.ndarray
"""A text's words and pairs of words, hashed to 31 bits, sorted and distinct. Those of a conclusion are odd."""

_CONCLUSION_WEIGHT = 2.0
_LATEST = 128
"""A term brings in only its last texts, which bounds a query's work however large the project is."""
_SHORTLIST = 48
_LOW_BITS = 2**32 - 1


@lru_cache(maxsize=2**16)
def _hash(word: str) -> int:
    return zlib.crc32(word.encode(errors="replace"))


def terms_of(goal: Goal) -> Terms:
    terms = set()
    for text, kind in ((goal.conclusion, 1), *((f"{local.name} : {local.type}", 0) for local in goal.locals)):
        before = 0
        for word in WORD.findall(text):
            own = _hash(word)
            shape = 1 if word in goal.names else own
            terms.add(own & 0x7FFFFFFE | kind)
            terms.add((before * 1000003 + shape) & 0x7FFFFFFE | kind)
            before = shape
    return np.array(sorted(terms), dtype=np.int32)


class Texts:
    def __init__(self, terms: Sequence[Terms]) -> None:
        self.terms = terms
        lengths = np.fromiter(map(len, terms), np.int64, len(terms))
        every = np.concatenate([*terms, np.empty(0, np.int64)])
        self.postings = np.sort(every << 32 | np.repeat(np.arange(len(terms)), lengths))


class Match(NamedTuple):
    similarity: float
    """From 0 to 1."""
    shelf: int
    place: int


def most_similar(query: Terms, shelves: Sequence[tuple[Texts, int]]) -> list[Match]:
    """Among the first so many of each `Texts`, best first. Of equal ones, the later comes first."""
    keys = query.astype(np.int64) << 32
    ranges = [
        (texts.postings.searchsorted(keys), texts.postings.searchsorted(keys | count)) for texts, count in shelves
    ]
    total, counts = sum(count for _, count in shelves), sum(stop - start for start, stop in ranges)
    weights = np.log((total + 1) / (counts + 0.5)) * _weights(query)
    matches = []
    for shelf, ((texts, _), (start, stop)) in enumerate(zip(shelves, ranges, strict=True)):
        if len(places := _shortlist(texts.postings, np.maximum(start, stop - _LATEST), stop, weights)):
            similarities = _similarities([texts.terms[place] for place in places], query, weights)
            matches += [Match(value, shelf, place) for value, place in zip(similarities, places, strict=True)]
    return sorted(matches, reverse=True)


def _weights(terms: Terms) -> np.ndarray:
    return 1 + (_CONCLUSION_WEIGHT - 1) * (terms & 1)


def _shortlist(postings: np.ndarray, start: np.ndarray, stop: np.ndarray, weights: np.ndarray) -> list[int]:
    lengths = stop - start
    if not (total := lengths.sum()):
        return []
    places = postings[np.arange(total) + np.repeat(stop - lengths.cumsum(), lengths)] & _LOW_BITS
    # With the weight in its low bits, one sort groups the entries by text.
    entries = np.sort(places << 32 | np.repeat((weights * 1024).astype(np.int64), lengths))
    firsts = np.flatnonzero(np.diff(entries >> 32, prepend=-1))
    scored = np.add.reduceat(entries & _LOW_BITS, firsts) << 32 | entries[firsts] >> 32
    return (np.sort(scored)[-_SHORTLIST:] & _LOW_BITS).tolist()


def _similarities(texts: list[Terms], query: Terms, weights: np.ndarray) -> list[float]:
    """How much of the query each text has, and how much of the text is in the query."""
    terms = np.concatenate(texts)
    firsts = np.cumsum([0, *map(len, texts[:-1])])
    at = np.minimum(query.searchsorted(terms), len(query) - 1)
    is_shared, plain = query[at] == terms, _weights(terms)
    recall = np.add.reduceat(weights[at] * is_shared, firsts) / weights.sum()
    precision = np.add.reduceat(plain * is_shared, firsts) / np.add.reduceat(plain, firsts)
    return np.sqrt(recall * precision).round(9).tolist()
