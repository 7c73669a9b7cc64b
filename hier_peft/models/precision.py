"""Whether half precision harms a model, measured on a few examples. Some small models fail in it without a sign."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import psutil
import torch
from torch.nn.functional import cross_entropy

from hier_peft.attention.layers import evaluating, input_device
from hier_peft.common.terminal import note, warn

_PROOF_STEPS = (
    "p q : Prop\n⊢ p ∧ q ↔ q ∧ p\nconstructor",
    "case succ\nn : Nat\nih : 0 < factorial n\n⊢ 0 < (n + 1) * factorial n\napply Nat.mul_pos",
    "case succ\nα : Type\nf : α → α\nx : α\nh : f x = x\nn : Nat\nih : iterate f n x = x\n"
    "⊢ f (iterate f n x) = x\nrw [ih]",
    "α : Type\ns t u : List α\n⊢ (∀ (a : α), a ∈ s ++ t → a ∈ u) ↔ s ⊆ u ∧ t ⊆ u\nconstructor",
)
EXAMPLES = len(_PROOF_STEPS)
HALF_PRECISIONS = (torch.bfloat16, torch.float16)
_MAX_TOKENS = 256
# In bf16 a token's loss moves by about 0.07 in SmolLM2-135M, and by 0.4 to 2.2 in Pythia-14M, -70M and -160M. Moves up
# and down cancel in the mean loss, which in Pythia-14M hardly shows them.
_TOLERATED_MOVE = 0.2
# Beside the weights, loading and a forward pass need room.
_BYTES_A_PARAMETER = 4 * 1.25


@dataclass(frozen=True)
class PrecisionCheck:
    precision: str
    losses: Sequence[float]
    """Of each token."""
    float32_losses: Sequence[float]

    @property
    def mean_move(self) -> float:
        return fmean(abs(half - exact) for half, exact in zip(self.losses, self.float32_losses, strict=True))

    @property
    def is_harmful(self) -> bool:
        """A loss that is not a number counts as harmed."""
        return not self.mean_move <= _TOLERATED_MOVE

    def __str__(self) -> str:
        return (
            f"the loss on a few examples is {fmean(self.losses):.3g} in {self.precision} and "
            f"{fmean(self.float32_losses):.3g} in float32, and a token's differs by {self.mean_move:.2g} on average"
        )


def token_losses(
    model: Any, examples: Iterable[Mapping[str, Sequence[int]]], autocast: torch.dtype | None = None
) -> list[float]:
    """Of all tokens of each example's `input_ids`: a tactic alone is too few to judge by."""
    device = input_device(model)
    losses: list[float] = []
    with evaluating(model), torch.no_grad(), torch.autocast(device.type, autocast, enabled=autocast is not None):
        for example in examples:
            token_ids = torch.tensor(example["input_ids"], device=device)
            logits = model(input_ids=token_ids[None], use_cache=False).logits[0, -len(token_ids) : -1].float()
            losses += cross_entropy(logits, token_ids[1:].to(logits.device), reduction="none").tolist()
    return losses


def needs_half_precision(attention: str | None) -> bool:
    """FlashAttention refuses float32, so a float32 copy must have the default attention."""
    return "flash" in (attention or "")


def has_room_for_float32(parameters: int, device: torch.device) -> bool:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    return parameters * _BYTES_A_PARAMETER < free


def in_sound_precision(model: Any, load_float32: Callable[[], Any], tokenizer: Any, is_chosen: bool) -> Any:
    """A loaded model, or its float32 copy if half precision harms it and the user has not chosen that."""
    if model.dtype not in HALF_PRECISIONS or getattr(model, "is_quantized", False):
        return model
    precision = str(model.dtype).removeprefix("torch.")
    if not has_room_for_float32(sum(weight.numel() for weight in model.parameters()), input_device(model)):
        note(f"note: there is no room to compare {precision} with float32, so the model stays in {precision}.")
        return model
    length = min(getattr(model.config.get_text_config(), "max_position_embeddings", None) or _MAX_TOKENS, _MAX_TOKENS)
    examples = [{"input_ids": tokenizer.encode(text)[:length]} for text in _PROOF_STEPS]
    exact = load_float32()
    check = PrecisionCheck(precision, token_losses(model, examples), token_losses(exact, examples))
    if check.is_harmful and not is_chosen:
        note(f"Changed dtype: {precision} → float32 ({check}).")
        return exact
    if check.is_harmful:
        warn(f"{precision} harms this model: {check}. Choose the dtype float32.")
    return model
