"""A file as `lake build` sees it. Lake is asked, and is told neither to build nor to download."""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain, environment_for_lake, find_lake
from hier_peft.lean.toolchain.processes import run_to_end
from hier_peft.lean.toolchain.projects import folders_as_named, is_project, lakefile_text

Options = dict[str, bool | int | str]
_NAME_PART = re.compile(r"«([^»]*)»|([^.«]+)")


def name_parts(module: str) -> list[str]:
    """The folders and the file's stem that a module's name stands for."""
    return [quoted or plain for quoted, plain in _NAME_PART.findall(module)]


@dataclass(frozen=True)
class Module:
    name: str = "_stdin"
    options: Options = field(default_factory=dict)
    other_arguments: tuple[str, ...] = ()
    setup: dict[str, Any] = field(default_factory=dict)
    """Lake's own description, for its plug-ins and for the imports that are not on the search path."""
    source: Path | None = None
    """The path by which the build gives Lean the file. It may be a link, and `include_str` starts from it."""

    @property
    def is_in_lakefile(self) -> bool:
        """Whether a library or an executable has it. Any other file of a project gets a name that stands for none."""
        return self.name not in ("_stdin", "_unknown")

    def with_options(self, options: Options) -> "Module":
        return replace(self, options=self.options | options)

    def option_texts(self) -> list[tuple[str, str]]:
        """As after `-D`. With `weak.`, Lean passes over an option that neither it nor an import declares."""
        return [
            (f"weak.{name}", str(value).lower() if isinstance(value, bool) else str(value))
            for name, value in self.options.items()
        ]

    def setup_for(self, toolchain: Toolchain) -> dict[str, Any] | None:
        """None if Lean needs no more than its search path."""
        if not any(map(self.setup.get, ("importArts", "plugins", "dynlibs"))):
            return None
        imports = {name: files for name, files in self.setup["importArts"].items() if name not in toolchain.rebuilt}
        return self.setup | {"importArts": imports, "options": {}}

    def run_lean(self, toolchain: Toolchain, path: Path, *flags: str) -> CompletedProcess[str]:
        """Stock `lean`, on the module's file or on another text of it."""
        given = [*self.other_arguments, *(f"-D{name}={text}" for name, text in self.option_texts()), *flags]
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            if setup := self.setup_for(toolchain):
                print(json.dumps(setup), file=file, flush=True)
                given.append(f"--setup={file.name}")
            return run_to_end([toolchain.lean, *given, path], toolchain.environment, toolchain.project)


def module_of(toolchain: Toolchain, path: Path, imports: Iterable[str] | None = None) -> Module:
    """Raises `MissingImportError` unless its imports are built. Lake is told that `imports` are those, if given."""
    source = path.resolve()
    if source.is_relative_to(toolchain.sources):
        return Module(".".join(source.relative_to(toolchain.sources).with_suffix("").parts), source=source)
    if toolchain.project is None:
        return Module()
    source, setup = _linked_module(toolchain, path) or (source, _setup_of(toolchain, source, imports))
    name, package = setup.get("name", "_stdin"), next(filter(is_project, source.parents), None)
    # Asking takes seconds, and few lakefiles have any.
    has_arguments = package is not None and "LeanArgs" in lakefile_text(package)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag, destination in (("-D", "options"), ("--plugin", "plugins"), ("--load-dynlib", "dynlibs")):
        parser.add_argument(flag, dest=destination, action="append", default=[])
    given, others = parser.parse_known_args(_arguments_of(toolchain, name) if has_arguments else [])
    # The lakefile's options win over its arguments. Their key was another before Lean 4.22.
    own = setup.get("options", setup.get("setupOptions", {}))
    options = dict(one.partition("=")[::2] for one in given.options) | own
    setup |= {key: getattr(given, key) + setup[key] for key in ("plugins", "dynlibs") if key in setup}
    options = {key.removeprefix("weak."): value for key, value in options.items()}
    return Module(name, options, tuple(others), setup, source)


def unbuilt_among(toolchain: Toolchain, modules: Sequence[str]) -> set[str]:
    """Those for which `lake build` would have something to do, and those that it does not know."""
    if not modules or _ask_lake(toolchain, "build", *(f"+{module}" for module in modules)).returncode == 0:
        return set()
    if len(modules) == 1:
        return set(modules)
    # A library's root imports hundreds, of which few are out of date, and each question may take seconds.
    half = len(modules) // 2
    return unbuilt_among(toolchain, modules[:half]) | unbuilt_among(toolchain, modules[half:])


def is_built_project(folder: Path) -> bool:
    """Whether a plain `lake build` has targets there, and has built them all with no error."""
    if not is_project(folder := folder.resolve()):
        return False
    done = _run_lake(folder, environment_for_lake(folder), "build")
    return done.returncode == 0 and "Nothing to build" not in done.stdout + done.stderr


def first_unbuilt(toolchain: Toolchain, modules: Sequence[str]) -> list[str] | None:
    """Where `lake build` would start, for these modules. None if it has something to do and does not say what."""
    if not modules or (done := _ask_lake(toolchain, "build", *(f"+{one}" for one in modules))).returncode == 0:
        return []
    failures = (done.stdout + done.stderr).partition("logged failures:")[2]
    return re.findall(r"^- (.+?)(?::\w+)?$", failures, re.MULTILINE) or None


def known_and_default(toolchain: Toolchain, modules: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those of these modules that Lake knows, and the ones from which a plain `lake build` starts."""
    known, default = _ask_workspace(toolchain, "targets", modules, "which modules it builds in {}")
    return known, default


def module_importing(toolchain: Toolchain, imports: str) -> Module:
    """For a text that is no file of the project, and so has none of its options."""
    if toolchain.project and imports and imports not in toolchain.known_setups:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".lean") as file:
            print(imports, file=file, flush=True)
            try:
                toolchain.known_setups[imports] = _setup_of(toolchain, Path(file.name))
            except MissingImportError:
                toolchain.known_setups[imports] = {}  # What was built last may do. If not, Lean names the import.
    return Module(setup=toolchain.known_setups.get(imports, {}))


def _ask_lake(toolchain: Toolchain, command: str, *arguments: str | Path) -> CompletedProcess[str]:
    return _run_lake(toolchain.project, toolchain.environment, command, *arguments)


def _run_lake(
    project: Path | None, environment: dict[str, str], command: str, *arguments: str | Path
) -> CompletedProcess[str]:
    lake = find_lake(environment.get("PATH"))
    return run_to_end([lake, command, "--no-build", "--no-cache", *arguments], environment, project)


def _setup_of(toolchain: Toolchain, path: Path, imports: Iterable[str] | None = None) -> dict[str, Any]:
    arguments: list[str | Path] = [path]
    if imports is not None:
        entries = [{"module": name, "importAll": False, "isExported": True, "isMeta": False} for name in imports]
        arguments.append(json.dumps({"imports": entries, "isModule": False}))
    return _setup_in(_ask_lake(toolchain, "setup-file", *arguments), toolchain, path)


def _linked_module(toolchain: Toolchain, path: Path) -> tuple[Path, dict[str, Any]] | None:
    """Given a path, Lake follows its links and then knows no such module. So it is asked for the module by name."""
    folders = {folder.resolve(): folder for folder in toolchain.folders("LEAN_SRC_PATH")}
    below = Path(path.name)
    for above in folders_as_named(path):
        if (folder := folders.get(above.resolve())) and Path(os.path.normpath(folder / below)) != path.resolve():
            name = ".".join(f"«{part}»" for part in below.with_suffix("").parts)
            done = _ask_lake(toolchain, "query", "--json", f"+{name}:setup")
            if "error: unknown " not in done.stderr:
                return folder / below, _setup_in(done, toolchain, path)
        below = above.name / below
    return None


def _setup_in(done: CompletedProcess[str], toolchain: Toolchain, path: Path) -> dict[str, Any]:
    if done.returncode != 0:
        raise MissingImportError(
            "",
            f"{path}: its imports are not built. Run `lake build` in {toolchain.project}. "
            f"Lake said:\n{done.stderr.strip()}",
        )
    setup = json.loads(done.stdout)
    # Of Mathlib's thousands, usually none is left.
    searched = tuple(f"{folder}{os.sep}" for folder in toolchain.folders("LEAN_PATH"))
    imports = setup.get("importArts", {}).items()
    return setup | {"importArts": {name: files for name, files in imports if not _first(files).startswith(searched)}}


def _first(files: Any) -> str:
    return _first(files[0]) if isinstance(files, list) else str(files)


def _arguments_of(toolchain: Toolchain, name: str) -> list[str]:
    return _ask_workspace(toolchain, "arguments", [name], f"which arguments {{}} gives Lean for {name}")


def _ask_workspace(toolchain: Toolchain, topic: str, modules: Sequence[str], question: str) -> list[Any]:
    """For what no command of Lake's tells."""
    plugins = (f"--plugin={file}" for file in (toolchain.sysroot / "lib" / "lean").glob("libLake_shared.*"))
    script = Path(__file__).with_name("Workspace.lean")
    command: list[str | Path] = [toolchain.lean, *plugins, "--run", script, topic, *modules]
    done = run_to_end(command, toolchain.environment, toolchain.project)
    if done.returncode != 0:
        said = (done.stdout + done.stderr).strip()
        raise HierPeftError(f"Lake does not tell {question.replace('{}', str(toolchain.project), 1)}:\n{said}")
    return list(json.loads(done.stdout.splitlines()[-1]))
