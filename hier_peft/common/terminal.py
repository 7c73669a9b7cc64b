"""All that we tell the user while a job runs: notes, warnings and progress. Results are the commands' to print."""

import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from hier_peft.common.errors import HierarchyWarning, HierPeftError, Stopped, needing_libraries

if TYPE_CHECKING:  # Rich is imported when first used, so that tagging starts quickly.
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
Item = TypeVar("Item")
progress_listeners: list[Callable[[str, int, int | None], None]] = []
"""For a process whose parent draws its bars: each gets the description, how much is done, and the total."""


def printable(text: str) -> str:
    """The text with whatever a terminal would obey, and not show, written as an escape."""
    return _CONTROL_CHARACTER.sub(lambda control: ascii(control[0])[1:-1], text)


def note(*lines: object) -> None:
    """On standard error, and from the main rank only."""
    if lines and is_main_rank():
        print(printable("\n".join(map(str, lines))), file=sys.stderr, flush=True)


def warn(message: str, stacklevel: int = 1) -> None:
    warnings.warn(message, HierarchyWarning, stacklevel=stacklevel + 1)


def console(stderr: bool = False) -> "Console":
    """One in which users' text stays text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(title: str | None, first_heading: str, *headings: str) -> "Table":
    """With a column of labels, and then columns of figures."""
    from rich.table import Column, Table

    return Table(first_heading, *(Column(name, justify="right", overflow="fold") for name in headings), title=title)


def progress_bars() -> "Progress":
    """In our one style. They show only in a terminal or a notebook, and go when the work is done."""
    from rich import progress as bars

    screen = console(stderr=True)
    shows = (screen.is_terminal or screen.is_jupyter) and is_main_rank() and not progress_listeners
    label = bars.TextColumn("{task.description}", markup=False)
    columns = (label, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), bars.TimeRemainingColumn())
    # What goes to a file must not be drawn above the bar instead.
    redirects = sys.stdout.isatty()
    return bars.Progress(*columns, console=screen, transient=True, disable=not shows, redirect_stdout=redirects)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """One bar. It yields `advance(amount=1, description=None)`."""
    with progress_bars() as bars:
        task = bars.add_task(description, total=total)

        def advance(amount: int = 1, description: str | None = None) -> None:
            bars.update(task, advance=amount, description=description)
            for listener in progress_listeners:
                listener(bars.tasks[0].description, int(bars.tasks[0].completed), total)

        yield advance


def tracked(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with progress(description, total) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def handling_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Inside the block, Ctrl-C and SIGTERM call `handler`. Only the main thread can arrange that."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, lambda number, frame: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


@contextmanager
def as_command() -> Iterator[None]:
    """The frame of a command or script: plain warnings, and a message with an exit status in place of a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    usual = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> str:
        is_ours = issubclass(category, HierarchyWarning)
        return f"warning: {message}\n" if is_ours else usual(message, category, *args, **kwargs)

    warnings.formatwarning = plain
    try:
        with needing_libraries("This command"):
            yield
    except HierPeftError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None
    except Stopped as stop:
        raise SystemExit(128 + stop.signal_number) from None
    finally:
        warnings.formatwarning = usual


def is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"
