"""A scratch copy of a project's build, in which modules are compiled from other texts. The project stays as it is."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from hier_peft.toolchain.finding import Options, Toolchain
from hier_peft.toolchain.processes import run_to_end


class ScratchBuild:
    """`toolchain` imports what has been compiled here, and all else as the project has built it."""

    def __init__(self, toolchain: Toolchain, folder: Path) -> None:
        assert toolchain.project is not None
        self.original, self._folder, self._library = toolchain, folder, folder / "lib"
        search_path = toolchain.environment["LEAN_PATH"]
        # Lean looks for all modules of a library in the first folder that has any.
        for built in (toolchain.project / entry for entry in search_path.split(os.pathsep) if entry):
            if built.is_dir() and built.resolve().is_relative_to(toolchain.project / ".lake" / "build"):
                shutil.copytree(built.resolve(), self._library, copy_function=os.symlink, dirs_exist_ok=True)
        environment = toolchain.environment | {"LEAN_PATH": f"{self._library}{os.pathsep}{search_path}"}
        self.toolchain = replace(toolchain, environment=environment)

    def compile(self, path: Path, module: tuple[str, Options], content: bytes | None = None) -> str | None:
        """From `content`, or else from the file as it is. Returns Lean's errors, if it fails."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            relative = Path(*module[0].replace("«", "").replace("»", "").split("."))
            if content is not None:
                path = Path(scratch, "source", relative.parent, f"{relative.name}.lean")
                path.parent.mkdir(parents=True)
                path.write_bytes(content)
            output = Path(scratch, f"{relative.name}.olean")
            root = path.parents[min(len(relative.parts), len(path.parents)) - 1]
            if errors := _errors(self.toolchain, path, module[1], f"--root={root}", f"--o={output}"):
                return errors
            (target := self._library / relative.parent).mkdir(parents=True, exist_ok=True)
            for made in filter(Path.is_file, Path(scratch).iterdir()):
                made.replace(target / made.name)  # It takes the place of the link, not of what that points to.
        return None

    def compiled_before(self, path: Path, module: tuple[str, Options]) -> bool:
        return _errors(self.original, path, module[1]) is None


def _errors(toolchain: Toolchain, path: Path, options: Options, *flags: str) -> str | None:
    given = [
        f"-Dweak.{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in options.items()
    ]
    done = run_to_end([toolchain.lean, *given, *flags, path], toolchain.environment, toolchain.project)
    return (done.stdout + done.stderr).strip() or "Lean was lost" if done.returncode else None
