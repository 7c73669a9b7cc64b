"""Lean files to training steps."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file, read_text
from hier_peft.data.step_rows import Origin
from hier_peft.lean.client import Lean
from hier_peft.lean.extraction.own_output import is_found_proof
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.steps import FileSteps
from hier_peft.lean.theorems import locate
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import RequestError


@dataclass(frozen=True)
class LeanFile:
    """`label` names the file in steps and messages; `locator` finds it again as a `FileTheorem.path`."""

    path: Path
    label: str
    locator: str


def find_files(paths: Sequence[str | Path], toolchain: Toolchain) -> list[LeanFile]:
    """The Lean files in `paths`, each once. A path that is not here may be one in Lean's own library, like `Init`."""
    found: dict[Path, LeanFile] = {}
    for given in map(Path, paths):
        root = locate(given, [Path(), toolchain.project, toolchain.sources])
        files = sorted(lean_files_below(root)) if root.is_dir() else [root]
        files = files or sorted(_all_lean_files(root))  # Where found proofs are all there is, they are meant.
        if not files:
            raise HierPeftError(f"{given}: no .lean files in this folder.")
        for file in files:
            if not is_lean_file(file):
                raise HierPeftError(f"{file}: not a .lean file.")
            found.setdefault(file.resolve(), _describe(file, toolchain))
    return list(found.values())


def names_lean_files(path: str, toolchain: Toolchain) -> bool:
    """Whether the path is one for `find_files`, and not a data set."""
    if is_lean_file(path):
        return True
    try:
        root = locate(Path(path), [Path(), toolchain.project, toolchain.sources])
    except HierPeftError:
        return False
    return root.is_dir() and any(_all_lean_files(root))


def lean_files_below(root: Path) -> Iterator[Path]:
    """The user's own, and so without the proofs that a search has written there."""
    return (file for file in _all_lean_files(root) if not is_found_proof(file))


def _all_lean_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        # `.lake` holds the project's dependencies.
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            if is_source_name(name):
                yield Path(folder, name)


def is_source_name(name: str) -> bool:
    return is_lean_file(name) and name != "lakefile.lean" and not name.startswith(".")


def _describe(file: Path, toolchain: Toolchain) -> LeanFile:
    path = file.resolve()
    for root in (toolchain.sources, toolchain.project):
        if root is not None and path.is_relative_to(root):
            return LeanFile(path, str(path.relative_to(root)), str(path.relative_to(root)))
    return LeanFile(path, str(file), str(path))


def extract_file(path: Path, label: str, lean: Lean, retriever: Retriever | None = None) -> FileSteps:
    """Record the theorems of `path`, which rows and messages call `label`, and put it into the retriever's index."""
    result, reader = FileSteps(), Reader(lean, is_outlining=retriever is not None)
    where = label
    lean.close()  # A process imports only once, so each file has its own.
    try:
        source = reader.open_file(path, text := read_text(path), label)
        result.imports = list(map(str, retriever.imports_of(source, path))) if retriever else []
        while not (command := source.commands[-1]).is_end:
            where = f"{label}, line {command.line}"
            recorded = reader.read_next()
            origin: Origin = {"theorem": command.name_in(label), "file": label, "line": command.line}
            result.steps += recorded.rows(source, origin, source.short_header(command))
            result.mentions += [mentions for _, mentions in recorded.steps if retriever]
            result.skipped.update(recorded.skipped)
            result.errors += _located(label, recorded.reply["errors"])
            source.worker.free(command.place)
        result.errors += _located(label, command.parse_errors)
    except RequestError as error:
        result.errors.append(f"{where}: {error}")
    except HierPeftError as error:
        result.errors.append(str(error))
    finally:
        lean.close()
    if retriever and (result.steps or not result.errors):
        retriever.index.add(path, text, reader.outline(), is_incomplete=bool(result.errors))
    return result


def _located(label: str, errors: list[tuple[int, str]]) -> list[str]:
    return [f"{label}, line {line}: {message[:500]}" for line, message in errors]
