"""The errors that `fill` meets. It mends none, and names them for `repair`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.lean.client import Lean
from hier_peft.lean.toolchain.modules import is_built_project, unbuilt_among
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import SourceFile, source_files
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.walk import WalkingLean
from hier_peft.proving.filling.workshop import Workshop


class ErrorMet(NamedTuple):
    """A command's first."""

    file: str
    line: int
    declaration: str
    message: str


def error_at(lean: WalkingLean) -> ErrorMet:
    line, message = lean.errors[0]
    return ErrorMet(str(lean.path), line, lean.command.name_in(lean.path.name), message)


def errors_without_holes(
    paths: Iterable[Path], with_holes: list[SourceFile], settings: FillSettings, workshop: Workshop
) -> list[ErrorMet]:
    """A file with no hole is looked at if it is named, or if there was nothing else to do."""
    passed_over, roots = set(paths) - {file.path for file in with_holes}, [target.root for target in settings.targets]
    passed_over = passed_over.intersection(roots) if with_holes else passed_over
    with suppress(HierPeftError):  # With no hole in them, that they cannot be read costs nothing.
        if passed_over and not all(map(is_built_project, roots)):
            whole_files = dict.fromkeys(sorted(passed_over), ())
            files, _ = source_files(whole_files, settings.named_project, workshop.toolchain_of)
            return _errors_in(files, workshop) if files else []
    return []


def _errors_in(files: list[SourceFile], workshop: Workshop) -> list[ErrorMet]:
    """One that Lake has built has none, and one whose imports it has not is passed over."""

    def look(file: SourceFile, worker: Lean) -> list[ErrorMet]:
        with suppress(HierPeftError, RequestError):
            if not file.module.is_in_lakefile or unbuilt_among(file.toolchain, [file.module.name]):
                lean = workshop.lean_for(worker, file, WalkingLean)
                return [error_at(lean) for _ in lean.walk() if lean.errors]
        return []

    found: list[ErrorMet] = []
    workshop.pool_for(files[0].toolchain).each(files, look, found.extend)
    return sorted(found)
