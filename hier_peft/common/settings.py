"""A job's settings: one class, from which its function's keywords, its command's flags and their checks all come.

    @dataclass(frozen=True)
    class GreetSettings(Settings):
        name: Annotated[str, Option("Whom to greet.", is_argument=True)]
        _: KW_ONLY
        times: Annotated[Count, Option("How often.")] = 1

    @job(GreetSettings)
    def greet(settings: GreetSettings) -> None: ...

Callers then write `greet("you", times=2)`, and `cli.options.flags(GreetSettings)` makes the command's flags. Options
that several jobs share are a class of their own, from which those jobs inherit.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import Field as DataclassField
from dataclasses import dataclass, fields
from typing import Annotated, Any, ParamSpec, TypeVar, cast, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from hier_peft.common.errors import HierPeftError, needing_libraries

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Keywords = ParamSpec("Keywords")
Chosen = TypeVar("Chosen", bound="Settings")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True, eq=False)
class Option:
    """What the type and the default of a field leave unsaid."""

    help: str
    flag_type: Any = None
    """The type on the command line, for a field that also takes objects from Python. The job checks those itself."""
    panel: str | None = None
    """Its heading in `--help`."""
    is_argument: bool = False
    """Whether the command takes it by its place, with no flag."""
    aliases: tuple[str, ...] = ()
    metavar: str | None = None
    from_flag: Callable[[Any], Any] | None = None
    """Applied to what the command line gives."""


@dataclass(frozen=True)
class Settings:
    """Each field is checked against its type and limits when the settings are made."""

    def __post_init__(self) -> None:
        for field, annotation, option in options_of(type(self)):
            if option.flag_type is None and (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, checked(field.name, annotation, value))

    @classmethod
    def refuse_unknown(cls, names: Iterable[str]) -> None:
        known = [field.name for field, _, _ in options_of(cls)]
        if unknown := [name for name in names if name not in known]:
            raise HierPeftError(f"Unknown setting {', '.join(unknown)}. The settings are {', '.join(known)}.")

    def part(self, group: type["Settings"]) -> dict[str, Any]:
        """The values of those fields that `group` has too."""
        return {field.name: getattr(self, field.name) for field in fields(group) if hasattr(self, field.name)}


def options_of(settings: type[Settings]) -> Iterator[tuple[DataclassField[Any], Any, Option]]:
    """Each field with its annotation and `Option`, in the order of the function's parameters.

    A field that is declared again with no `Option` keeps the limits and the help that it had.
    """
    for field in sorted(fields(settings), key=lambda field: field.kw_only is True):
        declared = (inspect.get_annotations(base).get(field.name) for base in settings.__mro__)
        yield next(
            (field, annotation, note)
            for annotation in declared
            for note in getattr(annotation, "__metadata__", ())
            if isinstance(note, Option)
        )


def checked(name: str, annotation: Any, value: Any, strict: bool = False) -> Any:
    """The value as its type has it, or an error that names it."""
    try:
        return _adapter(annotation).validate_python(value, strict=strict)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].replace("Input should", "it should")
        raise HierPeftError(f"{name} cannot be {value!r:.60}: {cause}.") from None


_adapter = functools.cache(TypeAdapter)


def job(settings: Callable[Keywords, Chosen]) -> Callable[[Callable[[Chosen], Outcome]], Callable[Keywords, Outcome]]:
    """Turn a function of the settings into one that takes their fields, and add those to its help."""
    kind = cast(type[Settings], settings)
    options, signature = list(options_of(kind)), inspect.signature(kind)
    aliases = {alias.lstrip("-"): field.name for field, _, option in options for alias in option.aliases}

    def decorate(run: Callable[[Chosen], Outcome]) -> Callable[Keywords, Outcome]:
        @functools.wraps(run)
        def function(*args: Keywords.args, **keywords: Keywords.kwargs) -> Outcome:
            for alias in keywords.keys() & aliases.keys():
                if keywords.setdefault(aliases[alias], value := keywords.pop(alias)) is not value:
                    raise HierPeftError(f"{alias} is another name for {aliases[alias]}. Give one of them.")
            kind.refuse_unknown(keywords)
            with needing_libraries(f"This use of {run.__name__}"):
                return run(settings(*args, **keywords))

        listed = "Args:\n" + "".join(f"    {field.name}: {option.help}\n" for field, _, option in options)
        summary, *rest = re.split(r"\n\n(?=Returns:|Example:)", inspect.getdoc(run) or "")
        function.__doc__ = "\n\n".join([summary, listed.rstrip(), *rest])
        function.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=[one.replace(annotation=plain(one.annotation)) for one in signature.parameters.values()],
            return_annotation=inspect.signature(run).return_annotation,
        )
        return function

    return decorate


def plain(annotation: Any) -> Any:
    """The type without its help and limits."""
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return get_type_hints(holder)["value"]
    except NameError:  # It names a class that would bring in torch.
        return getattr(annotation, "__origin__", annotation)
