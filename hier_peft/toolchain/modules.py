"""A file as `lake build` sees it. Lake is asked, and is told neither to build nor to download."""

import argparse
import json
import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from hier_peft.errors import HierPeftError
from hier_peft.toolchain.finding import MissingImportError, Toolchain, find_lake
from hier_peft.toolchain.processes import run_to_end
from hier_peft.toolchain.projects import lakefile_text, package_around

Options = dict[str, bool | int | str]


@dataclass(frozen=True)
class Module:
    name: str = "_stdin"
    options: Options = field(default_factory=dict)
    other_arguments: tuple[str, ...] = ()
    setup: dict[str, Any] = field(default_factory=dict)
    """Lake's own description, for its plug-ins and for the imports that are not on the search path."""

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


def module_of(toolchain: Toolchain, path: Path) -> Module:
    path = path.resolve()
    if path.is_relative_to(toolchain.sources):
        return Module(".".join(path.relative_to(toolchain.sources).with_suffix("").parts))
    if toolchain.project is None:
        return Module()
    setup = _setup_of(toolchain, path)
    name, package = setup.get("name", "_stdin"), package_around(path)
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
    return Module(name, {key.removeprefix("weak."): value for key, value in options.items()}, tuple(others), setup)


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


def _setup_of(toolchain: Toolchain, path: Path) -> dict[str, Any]:
    lake = find_lake(toolchain.environment["PATH"])
    done = run_to_end([lake, "setup-file", "--no-build", "--no-cache", path], toolchain.environment, toolchain.project)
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
    plugins = (f"--plugin={file}" for file in (toolchain.sysroot / "lib" / "lean").glob("libLake_shared.*"))
    command: list[str | Path] = [toolchain.lean, *plugins, "--run", Path(__file__).with_name("Arguments.lean"), name]
    done = run_to_end(command, toolchain.environment, toolchain.project)
    if done.returncode != 0:
        said = (done.stdout + done.stderr).strip()
        raise HierPeftError(f"Lake does not tell which arguments {toolchain.project} gives Lean for {name}:\n{said}")
    return list(json.loads(done.stdout.splitlines()[-1]))
