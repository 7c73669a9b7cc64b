"""What the reports of `fill` and `repair` share."""

from hier_peft.lean.questions import Counterexample
from hier_peft.proving.tactics.chat import Usage

_SHOWN_LINES = 12


def shown(state: str) -> list[str]:
    lines = [f"      {line:.200}" for line in state.split("\n")]
    return lines if len(lines) <= _SHOWN_LINES else ["      …", *lines[-_SHOWN_LINES:]]


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]


def values_in(counterexample: Counterexample) -> str:
    values = ", ".join(f"{name} = {value:.200}" for name, value in counterexample.values.items())
    return f" for {values}" if values else ""


def on_one_line(text: str, limit: int = 200) -> str:
    return " ".join(text.split())[:limit]


def usage_lines(usage: Usage | None) -> list[str]:
    if usage is None:
        return []
    tokens = f"{usage.prompt_tokens:,} tokens in and {usage.completion_tokens:,} out"
    return [f"The chat model answered {usage.requests:,} requests, with {tokens}."]
