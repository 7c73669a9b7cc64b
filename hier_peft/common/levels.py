"""The vocabulary of the hierarchy: context < case < type < instance < goal."""

from enum import IntEnum
from typing import NamedTuple

NO_LEVEL = -1
"""The level of padding."""
AUTO, PROVERS = "auto", ("lean", "coq", "isabelle")
"""The default tagger, and those among which it chooses."""


class Level(IntEnum):
    """A token's place in the hierarchy. It may attend freely to its own level and to those below it.

    Example:
        >>> Level.TYPE < Level.GOAL
        True
    """

    CONTEXT = 0
    CASE = 1
    TYPE = 2
    INSTANCE = 3
    GOAL = 4


Mark = tuple[int, Level]
"""From this offset up to the next mark, the text has this level."""


class Span(NamedTuple):
    """A piece of a text that has one level. A tagger returns a list of them.

    Args:
        start, end: The piece is `text[start:end]`.
        level: Its level.

    Example:
        >>> Span(0, 6, Level.CONTEXT).end
        6
    """

    start: int
    end: int
    level: Level
