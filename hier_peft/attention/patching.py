"""Wrap one method of one object, and undo it."""

import functools
from collections.abc import Callable
from typing import Any


class MethodPatch:
    """Replaces `owner.name` so that calls go to `wrapper(original, *args, **kwargs)`."""

    def __init__(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        self._owner, self._name = owner, name
        self._original = getattr(owner, name)
        self._was_own_attribute = name in vars(owner)
        self._wrapper: Callable[..., Any] | None = wrapper
        functools.update_wrapper(self, self._original, updated=())
        setattr(owner, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._wrapper is None:
            return self._original(*args, **kwargs)
        return self._wrapper(self._original, *args, **kwargs)

    def undo(self) -> None:
        self._wrapper = None
        if vars(self._owner).get(self._name) is not self:
            return  # A later patch calls this one, which now only passes calls on.
        if self._was_own_attribute:
            setattr(self._owner, self._name, self._original)
        else:
            delattr(self._owner, self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the owner gets its own, unpatched method.
        return functools.partial, (self._original,)
