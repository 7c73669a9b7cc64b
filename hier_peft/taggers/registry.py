"""Taggers by name: the built-in ones, those registered in this process, and those of installed packages."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.levels import AUTO, Level, Span
from hier_peft.taggers.behind_context import Frame, frame_of, tag_behind_context
from hier_peft.taggers.coq import CoqTagger
from hier_peft.taggers.guess import AutoTagger
from hier_peft.taggers.isabelle import IsabelleTagger
from hier_peft.taggers.lean import LeanPaperTagger, LeanTagger
from hier_peft.taggers.shuffled import ShuffledLeanTagger
from hier_peft.taggers.spans import Tagger, spans_from_marks

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "hier_peft.taggers"
TAGGER_HELP = "auto, lean, lean-paper, coq (or rocq), isabelle, or a tagger of your own."
MERGE_LEVELS_HELP = "Levels to treat as one, such as case,type,instance."

_BUILT_IN: dict[str, Tagger] = {
    "lean": LeanTagger(),
    "lean-paper": LeanPaperTagger(),
    "coq": CoqTagger(),
    "rocq": CoqTagger(),
    "isabelle": IsabelleTagger(),
    "lean-shuffled": ShuffledLeanTagger(),
}
_BUILT_IN[AUTO] = AutoTagger(_BUILT_IN)
_registered: dict[str, Tagger] = {}
_classes: dict[str, type | None] = {}
"""The class that was registered under a name, if it was not an object with settings of its own."""
_MERGED_NAME = re.compile(r"(?P<inner>.+)\[(?P<levels>[a-z]+(?:\+[a-z]+)+)\]")


def register_tagger(name: str, tagger: Tagger | type[Tagger]) -> None:
    """Make `tagger` available as `name` in this process. A name that you registered before is replaced.

    Args:
        name: What to pass as `tagger=`. It is also what a model is saved with.
        tagger: An object or a class with `tag(text)`, which returns spans that cover the text.

    Example:
        >>> hier_peft.register_tagger("agda", AgdaTagger())
    """
    if not isinstance(name, str) or not name.strip():
        raise HierPeftError(f"A tagger's name must be a string that is not empty, not {name!r}.")
    if name in _BUILT_IN:
        raise HierPeftError(f"{name!r} is a built-in tagger. Register yours under another name.")
    _registered[name], _classes[name] = _as_tagger(tagger), tagger if isinstance(tagger, type) else None


def get_tagger(
    name_or_object: str | Tagger = AUTO, merge_levels: Iterable[str | Level] = (), prompt_format: str | None = None
) -> Tagger:
    """Get a tagger, which gives each part of a text its level.

    Args:
        name_or_object: `lean`, `lean-paper`, `coq`, `isabelle` or a registered name; or a tagger of your own, whose
            spans are then checked. With `auto`, each text gets the tagger of the prover that printed it.
        merge_levels: Neighbouring levels that become one, the highest of them. The paper's three-level variant is
            `("case", "type", "instance")`.
        prompt_format: The prompts' template, if it shows a `{context}` in other words than `[CONTEXT]…[GOAL]`.

    Returns:
        An object whose `tag(text)` returns a list of `Span`s.

    Example:
        >>> [span.level.name for span in get_tagger("lean").tag("n : ℕ\\n⊢ n = n")]
        ['INSTANCE', 'GOAL']
    """
    tagger = _by_name(name_or_object) if isinstance(name_or_object, str) else _as_tagger(name_or_object)
    frame = frame_of(prompt_format or "")
    if isinstance(tagger, _BehindContext):
        frame, tagger = frame or tagger.frame, tagger.inner
    if not isinstance(tagger, _Checked | _Merged) and not any(tagger is known for known in _BUILT_IN.values()):
        tagger = _Checked(tagger)
    merged = _levels_to_merge(merge_levels)
    return _BehindContext(_Merged(tagger, merged) if merged else tagger, frame)


def saved_name(name_or_object: str | Tagger) -> str:
    """`tagger_name`, with the levels that the tagger merges: `lean[case+type]`. `get_tagger` reads that too."""
    if isinstance(name_or_object, _Merged | _BehindContext):
        return name_or_object.saved_name
    return tagger_name(name_or_object)


def tagger_name(name_or_object: str | Tagger) -> str:
    """The name under which this very tagger is registered, or else its class's, which is never imported."""
    if isinstance(name_or_object, str):
        return name_or_object
    tagger: Any = name_or_object
    while isinstance(tagger, _Checked | _Merged | _BehindContext):
        tagger = tagger.inner
    kind = tagger if isinstance(tagger, type) else type(tagger)
    has_no_settings = tagger is kind or getattr(tagger, "__dict__", None) == {}
    for name, known in (_BUILT_IN | _registered).items():
        is_plain = _classes.get(name) is kind or (type(known) is kind and getattr(known, "__dict__", None) == {})
        if known is tagger or (has_no_settings and is_plain):
            return name
    return _class_name(kind)


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def tagger_names() -> list[str]:
    """Every name that `get_tagger` knows."""
    return list(_BUILT_IN | _registered | _entry_points())


def _entry_points() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points  # slow to import and to call, and seldom needed

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _by_name(name: str) -> Tagger:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if name not in _registered:
        if merged := _MERGED_NAME.fullmatch(name):
            return get_tagger(merged["inner"], merged["levels"].split("+"))
        if built_in := [known for known in _BUILT_IN.values() if _class_name(type(known)) == name]:
            return built_in[0]
        point = _entry_points().get(name)
        if point is None:
            raise HierPeftError(
                f"There is no tagger named {name!r}; there are {', '.join(tagger_names())}. A tagger of your own is "
                f"saved by name, never as code: call hier_peft.register_tagger({name!r}, your_tagger) first, or "
                f"install a package that offers it in the entry point group {ENTRY_POINT_GROUP!r}."
            )
        try:
            loaded = point.load()
        except (ImportError, AttributeError) as error:
            raise HierPeftError(f"The tagger {name!r} ({point.value}) cannot be loaded: {error}") from error
        register_tagger(name, loaded)
    return _registered[name]


def _as_tagger(candidate: Any) -> Tagger:
    if not callable(getattr(candidate, "tag", None)):
        raise HierPeftError(f"A tagger is a name, or an object with a method tag(text); {candidate!r} is neither.")
    return candidate() if isinstance(candidate, type) else candidate


def _levels_to_merge(names: Iterable[str | Level]) -> list[Level]:
    known = {level.name.lower(): level for level in Level}
    levels = set()
    given = [names] if isinstance(names, str) else names
    for name in (part for entry in given for part in (entry.split(",") if isinstance(entry, str) else [entry])):
        key = name.name if isinstance(name, Level) else str(name)
        if key.strip().lower() not in known:
            raise HierPeftError(f"merge_levels names {name!r}, but the levels are {', '.join(known)}.")
        levels.add(known[key.strip().lower()])
    if levels and (len(levels) == 1 or max(levels) - min(levels) >= len(levels)):
        raise HierPeftError(f"merge_levels must name two or more levels that are neighbours in {' < '.join(known)}.")
    return sorted(levels)


class _BehindContext:
    def __init__(self, inner: Tagger, frame: Frame | None) -> None:
        self.inner, self.frame = inner, frame

    @property
    def saved_name(self) -> str:
        return saved_name(self.inner)

    def tag(self, text: str) -> Sequence[Span]:
        return tag_behind_context(self.inner, text, self.frame)


class _Merged:
    def __init__(self, inner: Tagger, levels: list[Level]) -> None:
        self.inner, self.levels = inner, levels
        self.replacement = {level: levels[-1] if level in levels else level for level in Level}

    @property
    def saved_name(self) -> str:
        return f"{saved_name(self.inner)}[{'+'.join(level.name.lower() for level in self.levels)}]"

    def tag(self, text: str) -> list[Span]:
        return spans_from_marks(
            ((span.start, self.replacement[span.level]) for span in self.inner.tag(text)), len(text)
        )


class _Checked:
    """A user's tagger. Wrong spans would train on wrong levels in silence, so every result is checked."""

    def __init__(self, inner: Tagger) -> None:
        self.inner = inner

    @property
    def saved_name(self) -> str:
        return tagger_name(self.inner)

    def tag(self, text: str) -> Sequence[Span]:
        result = self.inner.tag(text)
        if not isinstance(result, Iterable):
            raise self._error(text, f"returned {result!r}, not a list of spans")
        spans: list[Span] = []
        covered = 0
        for item in result:
            try:
                start, end, level = item
                span = Span(operator.index(start), operator.index(end), Level(level))
            except (TypeError, ValueError):
                raise self._error(text, f"returned {item!r}, not a Span(start, end, level from 0 to 4)") from None
            if span.start != covered or not span.start <= span.end <= len(text):
                raise self._error(text, f"returned the span {start}:{end} where one from {covered} was due")
            if span.end > covered:
                spans.append(span)
            covered = span.end
        if covered != len(text):
            raise self._error(text, f"stopped at character {covered}")
        return spans

    def _error(self, text: str, fault: str) -> HierPeftError:
        return HierPeftError(
            f"The tagger {tagger_name(self)} {fault}, on a text of {len(text)} characters that starts {text[:60]!r}. "
            "Spans must cover the text in order, with no gap or overlap."
        )
