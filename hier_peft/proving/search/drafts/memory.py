"""The changes that have worked in a run. An upgrade breaks many proofs in one way, so these are tried first."""

import threading

from hier_peft.proving.search.drafts.changes import Rule

_LATEST = 6
"""So many arguments are offered for one kind of change."""


class Memory:
    """Threads may share one."""

    def __init__(self, hints: tuple[str, ...] = ()) -> None:
        self.hints = hints
        """The lemmas that the user suspects."""
        self._rules: dict[Rule, None] = {}
        self._lock = threading.Lock()

    def add(self, rule: Rule) -> None:
        with self._lock:
            self._rules.pop(rule, None)
            self._rules[rule] = None

    def __contains__(self, rule: Rule) -> bool:
        return rule in self._rules

    def arguments(self, words: str) -> list[str]:
        """Of the rules with these words, the latest first."""
        with self._lock:
            return [rule.argument for rule in reversed(self._rules) if rule.words == words][:_LATEST]
