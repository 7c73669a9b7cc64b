"""The vocabulary of the hierarchy: context < case < type < instance < goal."""

from enum import IntEnum
from typing import NamedTuple

NO_LEVEL = -1
"""The level of padding."""


class Level(IntEnum):
    """A token may attend freely to its own level and to those below it."""

    CONTEXT = 0
    CASE = 1
    TYPE = 2
    INSTANCE = 3
    GOAL = 4


class Span(NamedTuple):
    """`text[start:end]` has this level."""

    start: int
    end: int
    level: Level
