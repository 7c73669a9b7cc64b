"""`OpenSources`: the files and rows that one Lean process keeps elaborated."""

from collections import OrderedDict
from collections.abc import Callable

from hier_peft.lean.source import Source
from hier_peft.lean.theorems import Statement

MAX_OPEN_SOURCES = 64
SourceKey = Statement | str
"""A row, or the path of a file."""


class OpenSources:
    """Beyond the limit, the least recently used is closed."""

    def __init__(self) -> None:
        self._sources: OrderedDict[SourceKey, Source] = OrderedDict()

    def get(self, key: SourceKey) -> Source | None:
        return self._sources.get(key)

    def get_or_open(self, key: SourceKey, open_source: Callable[[SourceKey], Source]) -> Source:
        if key not in self._sources and not (isinstance(key, Statement) and self._takes_over_header(key)):
            self._sources[key] = open_source(key)
            if len(self._sources) > MAX_OPEN_SOURCES:
                self._sources.popitem(last=False)[1].close()
        self._sources.move_to_end(key)
        return self._sources[key]

    def close_all(self) -> None:
        while self._sources:
            self._sources.popitem()[1].close()

    def _takes_over_header(self, new: Statement) -> bool:
        """Put the statement in the place of one that is open with the same header, which then need not run again."""
        old = next((key for key in self._sources if isinstance(key, Statement) and key.header == new.header), None)
        if old is None or not self._sources[old].change_text(new.text(), len(new.opening().encode())):
            return False
        self._sources[new] = self._sources.pop(old)
        self._sources[new].posed = None
        return True
