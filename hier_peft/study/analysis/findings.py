"""What an analysis shows, in words."""

from hier_peft.study.analysis.results import Analysis, ModelAnalysis

FLOWS = ("guided", "unrestricted", "limited")
# Below this, a change of the LM loss in percent would make a large figure of nothing.
NEAR_ZERO_LOSS = 0.1


def loss_text(loss: float | None) -> str:
    return "–" if loss is None else f"{loss:.3f}" if loss >= NEAR_ZERO_LOSS else f"{loss:.5f}"


def lm_loss_change(before: float, after: float) -> str:
    return f"{after - before:+.5f}" if min(before, after) < NEAR_ZERO_LOSS else f"{after / before - 1:+.1%}"


def sides_of(analysis: Analysis) -> dict[str, ModelAnalysis]:
    return {"baseline": baseline, "ours": analysis} if (baseline := analysis["baseline"]) else {"ours": analysis}


def beside(ours: ModelAnalysis, baseline: ModelAnalysis | None, data: str) -> Analysis:
    """Two analyses of the same `data` as one, with what they show."""
    went = where_attention_went(ours, baseline) if baseline else None
    return {**ours, "baseline": baseline, "data": data, "verdict": verdict(ours, baseline), "attention_went": went}


def verdict(ours: ModelAnalysis, baseline: ModelAnalysis | None) -> str:
    if not ours["limited_examples"]:
        return "No example here has a limited pair, so this data cannot show what the flow loss did."
    if baseline is None:
        return (
            f"In the constrained layers, {ours['destinations']['limited']:.2%} of all attention is limited. Only a "
            "baseline trained without the flow loss can show whether that is the loss's doing."
        )
    before, after = baseline["flow_loss"], ours["flow_loss"]
    if after <= 0.7 * before and before:
        effect = f"The flow loss acted: ours has {1 - after / before:.1%} less of it than the baseline."
    elif after < 1.3 * before:
        effect = "The flow loss made little difference: the two models have about as much of it."
    else:
        effect = "Ours has no less flow loss than the baseline."
    losses = baseline["lm_loss"], ours["lm_loss"]
    effect += f" The LM loss goes from {' to '.join(map(loss_text, losses))} ({lm_loss_change(*losses)})."
    return f"{effect} Whether ours proves more theorems is for a proof search to show."


def where_attention_went(ours: ModelAnalysis, baseline: ModelAnalysis) -> str | None:
    before, after = baseline["destinations"], ours["destinations"]
    if (removed := before["limited"] - after["limited"]) <= 0:
        return None
    level = max(ours["levels"], key=lambda level: after[level] - before[level])
    sentence = (
        f"In the constrained layers, limited attention falls from {before['limited']:.2%} to {after['limited']:.2%} of "
        f"all attention. The {level} level gains most: its share goes from {before[level]:.1%} to {after[level]:.1%}."
    )
    if after[level] - before[level] > 1.5 * removed:
        sentence += " That is more than was removed, so attention that was never penalised has moved too."
    return sentence
