"""Which files of a project have to be compiled to find its errors. What Lake has built has none."""

from collections.abc import Iterable
from pathlib import Path

from hier_peft.lean.imports import find_module
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import first_unbuilt, known_and_default
from hier_peft.proving.filling.snapshot import Snapshot


def unbuilt_files(
    toolchain: Toolchain, snapshot: Snapshot, named: set[Path], in_project: set[Path], with_importers: bool
) -> dict[Path, set[Path]]:
    """Each with those among them that it imports.

    They are the `named` files, those `in_project` that a plain `lake build` builds, and all that these import.
    """
    folders = toolchain.folders("LEAN_SRC_PATH")
    candidates = {name: path for path, places in snapshot.places.items() for name in _names_of(places, folders)}
    known, starts = known_and_default(toolchain, sorted(candidates))
    modules = {candidates[name]: name for name in known}
    by_default = snapshot.with_imports(_files_of(starts, folders) & snapshot.imports.keys()) or set(modules)
    wanted = named | (in_project & by_default)
    if with_importers:
        wanted |= snapshot.with_importers(wanted) & by_default
    needed = snapshot.with_imports(wanted)
    first = first_unbuilt(toolchain, [modules[path] for path in sorted(wanted) if path in modules])
    unbuilt = needed if first is None else snapshot.with_importers(_files_of(first, folders) & needed) & needed
    # Lake knows nothing of a file that is in no library, nor of what only such a file imports.
    unbuilt |= needed - snapshot.with_imports(wanted & modules.keys())
    return {path: snapshot.imports[path] & unbuilt for path in snapshot.imports if path in unbuilt}


def _names_of(places: Iterable[Path], folders: list[Path]) -> set[str]:
    below = (place.relative_to(folder) for place in places for folder in folders if place.is_relative_to(folder))
    return {".".join(f"«{part}»" for part in path.with_suffix("").parts) for path in below}


def _files_of(modules: Iterable[str], folders: list[Path]) -> set[Path]:
    return {file.resolve() for module in modules if (file := find_module(folders, module, ".lean"))}
