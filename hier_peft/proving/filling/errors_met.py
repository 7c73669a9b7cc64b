"""The errors that `fill` meets. It mends none, and names them for `repair`."""

from contextlib import suppress
from typing import NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.lean.client import Lean
from hier_peft.lean.toolchain.modules import unbuilt_among
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import SourceFile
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


def errors_in(files: list[SourceFile], workshop: Workshop) -> list[ErrorMet]:
    """For files with no hole. One that Lake has built has none, and one whose imports it has not is passed over."""

    def look(file: SourceFile, worker: Lean) -> list[ErrorMet]:
        with suppress(HierPeftError, RequestError):
            if not file.module.is_in_lakefile or unbuilt_among(file.toolchain, [file.module.name]):
                lean = workshop.lean_for(worker, file, WalkingLean)
                return [error_at(lean) for _ in lean.walk() if lean.errors]
        return []

    found: list[ErrorMet] = []
    workshop.pool_for(files[0].toolchain).each(files, look, found.extend)
    return sorted(found)
