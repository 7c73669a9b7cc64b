"""From the keywords with which a trainer calls a reward to the answers that are to be judged."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from hier_peft.common.errors import HierPeftError
from hier_peft.common.user_files.report import BadRow, Report
from hier_peft.data.layouts import Fields, recognise
from hier_peft.data.prompts.chat import END_OF_THINK, opens_reasoning
from hier_peft.lean import Statement
from hier_peft.proving.checking.rows import CUT_REASON, answer_code
from hier_peft.proving.checking.verdict import Answer
from hier_peft.proving.runs.problems import ROLES, problem_in

_ROLES = {role: ROLES[role] for role in ("theorem", "statement", "header", "finish_reason")}


def answers_in(
    prompts: Any, completions: Any, keywords: Mapping[str, Any], starts_in_reasoning: bool
) -> list[Answer | None]:
    """One for each completion, which is None if its row has no statement."""
    if completions is None:
        given = [*(["prompts"] if prompts is not None else []), *keywords]
        raise HierPeftError(f"LeanReward needs the keyword `completions`, and was given only {given!r:.200}.")
    try:
        column_of = recognise(tuple(keywords), {}, _ROLES).column_of
    except BadRow as fault:
        raise HierPeftError(f"LeanReward cannot judge: {str(fault).partition(';')[0]}. Give only one.") from None
    if "statement" not in column_of:
        raise HierPeftError(f"LeanReward needs the column formal_statement, and has only {list(keywords)!r:.200}.")
    count = len(completions := _as_list(completions))
    prompts = _column("prompts", prompts, count)
    columns = {name: _column(name, keywords[name], count) for name in column_of.values()}
    # TRL tells a reward neither its limit of tokens nor its chat template, but it gives it a method of the trainer.
    trainer: Any = getattr(keywords.get("log_metric"), "__self__", None)
    is_sampled_by_trl = hasattr(trainer, "max_completion_length") and "completion_ids" in keywords

    def answer_at(place: int) -> Answer | None:
        fields = Fields({name: values[place] for name, values in columns.items()}, column_of)
        if not fields.optional_text("statement").strip():
            return None
        is_cut = fields.value("finish_reason") == CUT_REASON
        is_reasoning = starts_in_reasoning or opens_reasoning(prompts[place])
        if is_sampled_by_trl:
            token_ids = keywords["completion_ids"][place]
            is_cut |= reaches_limit(token_ids, trainer.max_completion_length, _tokenizer_of(trainer))
            is_reasoning = _stops_in_reasoning(trainer, prompts[place], token_ids)
        theorem = cast(Statement, problem_in(fields, None, Report()).theorem)
        return Answer(theorem, answer_code(completions[place], is_reasoning), is_cut)

    answers: list[Answer | None] = []
    for place in range(count):
        try:
            answers.append(answer_at(place))
        except BadRow as fault:
            raise HierPeftError(f"LeanReward cannot judge completion {place + 1}: {fault}.") from None
    return answers


def _plain(value: Any) -> Any:
    """The arrays of NumPy, pandas, Arrow and torch all have this method."""
    return value.tolist() if hasattr(value, "tolist") else value


def _is_single(value: Any) -> bool:
    return isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)


def _as_list(values: Any) -> list[Any]:
    values = _plain(values)
    return [values] if _is_single(values) else [_plain(value) for value in values]


def _column(name: str, values: Any, count: int) -> list[Any]:
    if _is_single(values := _plain(values)):
        return [values] * count
    if len(values := _as_list(values)) != count:
        raise HierPeftError(
            f"LeanReward has {count:,} completions, but `{name}` has {len(values):,} values. "
            "Give one for each completion, or a single value that is not in a list."
        )
    return values


def _tokenizer_of(trainer: Any) -> Any:
    return getattr(trainer.processing_class, "tokenizer", trainer.processing_class)


def reaches_limit(token_ids: list[int], limit: int | None, tokenizer: Any) -> bool:
    """Whether a reply has used up its tokens without ending."""
    return limit is not None and len(token_ids) >= limit and token_ids[-1] not in tokenizer.all_special_ids


def _stops_in_reasoning(trainer: Any, prompt: Any, token_ids: list[int]) -> bool:
    """Only the tokens can tell, since TRL may have taken the reasoning, or its closing tag, out of the completion."""
    if isinstance(prompt, list):
        prompt = trainer.processing_class.apply_chat_template(
            prompt, tokenize=False, add_generation_prompt=True, **trainer.chat_template_kwargs
        )
    return opens_reasoning(prompt) and END_OF_THINK not in _tokenizer_of(trainer).decode(token_ids)
