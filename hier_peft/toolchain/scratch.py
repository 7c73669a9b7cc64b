"""A scratch copy of a project's build, in which modules are compiled from other texts. The project stays as it is."""

import os
import shutil
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess

from hier_peft.toolchain.finding import Toolchain
from hier_peft.toolchain.modules import Module


class ScratchBuild:
    """`toolchain` imports what has been compiled here, and all else as the project has built it."""

    def __init__(self, toolchain: Toolchain, folder: Path) -> None:
        self.original, self._folder, self._library = toolchain, folder, folder / "lib"
        search_path = f"{self._library}{os.pathsep}{toolchain.environment['LEAN_PATH']}"
        self.toolchain = replace(
            toolchain, environment=toolchain.environment | {"LEAN_PATH": search_path}, rebuilt=set()
        )
        self._lock = threading.Lock()

    def compile(self, path: Path, module: Module, content: bytes | None = None) -> str | None:
        """From `content`, or else from the file as it is. Returns Lean's errors, if it fails."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            relative = Path(*module.name.replace("«", "").replace("»", "").split("."))
            if content is not None:
                path = Path(scratch, "source", relative.parent, f"{relative.name}.lean")
                path.parent.mkdir(parents=True)
                path.write_bytes(content)
            output = Path(scratch, f"{relative.name}.olean")
            root = path.parents[min(len(relative.parts), len(path.parents)) - 1]
            if errors := _errors(module.run_lean(self.toolchain, path, f"--root={root}", f"--o={output}")):
                return errors
            self._link_library(relative.parts[0])
            (target := self._library / relative.parent).mkdir(parents=True, exist_ok=True)
            for made in filter(Path.is_file, Path(scratch).iterdir()):
                made.replace(target / made.name)  # It takes the place of the link, not of what that points to.
            self.toolchain.rebuilt.add(module.name)
        return None

    def compiled_before(self, path: Path, module: Module) -> bool:
        return _errors(module.run_lean(self.original, path)) is None

    def _link_library(self, root: str) -> None:
        """Lean looks for all modules of a library in the first folder that has any, so they arrive at once."""
        with self._lock:
            if (self._library / root).exists():
                return
            (links := self._folder / "links" / root).mkdir(parents=True)
            self._library.mkdir(exist_ok=True)
            for built in self.original.folders("LEAN_PATH"):
                if (built / root).is_dir() or (built / f"{root}.olean").exists():
                    if (built / root).is_dir():
                        shutil.copytree(built / root, links, copy_function=os.symlink, dirs_exist_ok=True)
                    for file in built.glob(f"{root}.*"):
                        (self._library / file.name).symlink_to(file)
                    break
            links.rename(self._library / root)


def _errors(done: CompletedProcess[str]) -> str | None:
    return (done.stdout + done.stderr).strip() or "Lean was lost" if done.returncode else None
