"""The contexts of the files' steps. A file's are made once all that it imports has been read, so none is read twice."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from hier_peft.common.journal import Journal
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.steps import FileSteps


class FileContexts:
    """With no `retriever`, steps get none. `unread` are the files that this run has yet to extract."""

    def __init__(self, retriever: Retriever | None, journal: Journal, unread: Iterable[Path]) -> None:
        self.retriever, self._journal, self._unread = retriever, journal, set(unread)
        self._waiting: dict[tuple[str, Path], set[Path]] = {}
        self._made: set[str] = set()
        """In this run. An earlier one may have had other imports, or other held-out theorems."""

    def on_extracted(self, key: str, path: Path, result: FileSteps) -> None:
        self._unread.discard(path)
        if self.retriever and result.steps:
            self._waiting[key, path] = set(map(Path, result.imports))
        for ready in [file for file, imports in self._waiting.items() if self._unread.isdisjoint(imports)]:
            del self._waiting[ready]
            self._journal.add({"key": ready[0], **vars(self.steps(*ready))})
            self._made.add(ready[0])

    def steps(self, key: str, path: Path) -> FileSteps:
        """What the journal has under `key`, with the contexts."""
        result = FileSteps(**self._journal.get(key) or {})
        if self.retriever and result.steps and key not in self._made:
            scope = self.retriever.in_file(path, list(map(Path, result.imports)))
            for step, mentions in zip(result.steps, result.mentions, strict=True):
                step["context"] = replace(scope, line=step["line"]).offer(step["state"], mentions).text
        return result
