"""`Retriever`: the one way from a place in a project to its scope, for extraction, search, filling and the editor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from hier_peft.data.held_out import names_benchmark
from hier_peft.lean.client import Lean
from hier_peft.lean.imports import sources_in_project
from hier_peft.lean.index.cache import Index
from hier_peft.lean.index.outline import Outline
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.index.scope import WHOLE_TEXT, Scope, Searchable
from hier_peft.lean.index.withheld import Withheld
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.results import TheoremError
from hier_peft.lean.source import Source
from hier_peft.lean.theorems import FileTheorem, Theorem
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import RequestError

_KEPT_SCOPES = 16
_NOTHING = Withheld()


class Retriever:
    """Threads may share one. No scope of it holds a step of a `withheld` theorem."""

    def __init__(self, toolchain: Toolchain, pool: LeanPool, withheld: Withheld = _NOTHING) -> None:
        self.index, self._withheld = Index(toolchain, pool), withheld
        self._module = cache(self._searchable_module)
        self._imported = lru_cache(_KEPT_SCOPES)(self._searchable_imports)
        self._readers: dict[Lean, Reader] = {}

    def imports_of(self, source: Source, path: Path | None = None) -> list[Path]:
        """The project's files that an open text imports. `path` is the text's own, unless it is a row."""
        return sources_in_project(source.modules, self.index.toolchain, path)

    def in_file(self, path: Path, imports: Sequence[Path], line: int = WHOLE_TEXT) -> Scope:
        self.index.outlines([*imports, path])  # All at once, so that every worker has some.
        return Scope(self._imported(tuple(imports)), self._module(path), line)

    def after(self, outline: Outline, imports: Sequence[Path]) -> Scope:
        """At the end of a text that is in no file."""
        return Scope(self._imported(tuple(imports)), self._searchable(outline))

    def at_hand(self, own: Searchable, imports: Sequence[Path], line: int = WHOLE_TEXT) -> Scope:
        """With those of the imports that have been read, so that it waits for none."""
        known = self.index.at_hand(imports)
        return Scope(self._imported(tuple(known)), own, line, is_whole=len(known) == len(imports))

    def whole_file(self, path: Path) -> Searchable | None:
        """If all of it has been read."""
        return self._module(path) if self.index.at_hand([path]) and path not in self.index.cut_short else None

    def for_theorem(self, theorem: Theorem, lean: Lean) -> Scope:
        """Raises `TheoremError`, as posing it would."""
        try:
            source, command = lean.locate(theorem)
            if isinstance(theorem, FileTheorem):
                path = lean.path_of(theorem.path).resolve()
                scope = self.in_file(path, self.imports_of(source, path), command.line)
            else:
                reader = self._readers.setdefault(lean, Reader(lean))
                reader.open_row(source.text(0, command.start), theorem.name, command.start + 1)
                scope = self.after(reader.read_rest(), self.imports_of(source))
            lean.locate(theorem)  # The index may have borrowed the process. No tactic must pay for loading it again.
            return scope
        except RequestError as error:
            raise TheoremError(f"{theorem.name}: {error}") from None

    def _searchable_module(self, path: Path) -> Searchable:
        (outline,) = self.index.outlines([path])
        is_benchmark = self._withheld.is_for_training and names_benchmark(*path.parts[-3:])
        return self._searchable(replace(outline, steps=[]) if is_benchmark else outline)

    def _searchable_imports(self, paths: tuple[Path, ...]) -> Searchable:
        self.index.outlines(paths)
        return Searchable.imported(list(map(self._module, paths)))

    def _searchable(self, outline: Outline) -> Searchable:
        return Searchable.of(
            replace(outline, steps=[one for one in outline.steps if one.theorem not in self._withheld])
        )
