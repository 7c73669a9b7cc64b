"""Changing the user's files: all of them or none, since each was checked on top of the others."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import draft_of, synced, write_whole
from hier_peft.proving.filling.patch import LeanText

_USE_THE_DIFF = "Leave out --write to get the diff."


class NotWrittenError(Exception):
    """No file has changed, because of those in `reasons`."""

    def __init__(self, reasons: dict[LeanText, str]) -> None:
        super().__init__(*reasons.values())
        self.reasons = reasons


def write_together(contents: Mapping[LeanText, bytes]) -> None:
    """Every new file is whole on the disk before the first takes an old one's place. Raises `NotWrittenError`."""
    reasons: dict[LeanText, str] = {}
    replaced: list[LeanText] = []
    try:
        with ExitStack() as drafts:
            for text, content in contents.items():
                try:
                    drafts.enter_context(_draft(text, content, replaced))
                except NotWrittenError as error:
                    reasons |= error.reasons
            if reasons:
                raise NotWrittenError(reasons)
    except BaseException:  # Ctrl-C too.
        _put_back(replaced)
        raise


@contextmanager
def _draft(text: LeanText, content: bytes, replaced: list[LeanText]) -> Iterator[None]:
    """If the block ends well, it takes the place of the file, which joins `replaced`."""
    try:
        with draft_of(text.path) as draft:
            _require_replaceable(text.path, draft)
            shutil.copystat(text.path, draft)  # For its access control list and other attributes.
            with synced(draft) as file:
                file.write(content)
            yield
            text.require_unchanged()
    except HierPeftError as error:
        raise NotWrittenError({text: str(error)}) from error
    replaced.append(text)


def _require_replaceable(path: Path, draft: Path) -> None:
    old, new = path.stat(), draft.stat()
    if old.st_nlink > 1:
        raise HierPeftError(
            f"{path} is one of {old.st_nlink} hard links to a file, and is left alone, since replacing it would "
            f"part it from the others. {_USE_THE_DIFF}"
        )
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        raise HierPeftError(
            f"{path} is left alone, since replacing it would change its owner or group. {_USE_THE_DIFF}"
        )


def _put_back(replaced: list[LeanText]) -> None:
    for done, text in enumerate(replaced):
        try:
            write_whole(text.path, text.content)
        except HierPeftError as error:
            changed = ", ".join(str(one.path) for one in replaced[done:])
            raise HierPeftError(
                f"Only some of the files could be changed, and these could not be changed back: {changed}. {error}"
            ) from error
