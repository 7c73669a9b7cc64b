"""What the regularizer tells the user: one line as a run starts, one as it ends, and a warning if it did little."""

import sys
from dataclasses import dataclass, field

import transformers
from tqdm.auto import tqdm

from hier_peft.common.config import HierarchyConfig
from hier_peft.data.prompts.advice import WEAK_SHARE, advice_for
from hier_peft.regularizer.meters import Totals
from hier_peft.regularizer.seen_data import SeenData
from hier_peft.regularizer.steering import START_EXAMPLES, Steering


def say(line: str) -> None:
    if transformers.logging.get_verbosity() < transformers.logging.ERROR:
        tqdm.write(f"hier_peft: {line}", file=sys.stderr)  # It keeps the Trainer's progress bar whole.


def opening_line(config: HierarchyConfig, attention_layers: float) -> str:
    weight = config.weight if isinstance(config.weight, str) else f"{config.weight:g}"
    return (
        f"flow loss with λ = {weight} on the first {len(config.layer_weights())} of {attention_layers} attention "
        f"layers (L = {config.num_layers}, {config.schedule} α), tagger {config.tagger!r}."
        + ("" if config.weight else " This is a baseline: the loss is only measured.")
    )


@dataclass
class Account:
    """Of the steps since training started or resumed. `config` names its tagger."""

    config: HierarchyConfig
    seen: SeenData
    totals: Totals = field(default_factory=Totals)
    first_limited: Totals | None = None
    last_limited: Totals | None = None

    def add(self, step: Totals) -> None:
        self.totals += step
        if step.exposure:
            self.first_limited, self.last_limited = self.first_limited or step, step

    def closing_line(self, steering: Steering) -> str:
        verb = "acted on" if self.config.weight else "was measured on"
        if self.first_limited is None or self.last_limited is None:
            return f"the flow loss was 0 before and after; it {verb} {self._reach()}."
        if steering.has_trend:
            rates, caution = steering.rates, ""
        else:
            first, last = (step.flow_loss / step.exposure for step in (self.first_limited, self.last_limited))
            rates, caution = (first, last), ", too few to trust these figures"
        # Batches differ far more than the model does, so both figures are scaled to the run's average batch.
        before, after = (rate * self.totals.exposure / self.totals.steps for rate in rates)
        return f"the flow loss went from about {before:.2g} to {after:.2g}; it {verb} {self._reach()}{caution}."

    def nothing_to_act_on(self) -> str:
        return (
            f"The flow loss has had nothing to act on: none of the first {self.totals.examples:,.0f} examples has "
            f"a limited pair, a token that comes after one of a higher level. {self._advice()}"
        )

    def shortfall(self, steering: Steering) -> str | None:
        """Why a run that met some limited pairs did little, and what to change; or None if it did not."""
        is_sparse = self.totals.limited_examples < WEAK_SHARE * self.totals.examples
        from_trend = steering.shortfall(self.config.weight) if steering.has_trend else None
        if from_trend or (steering.has_trend and not is_sparse):
            return from_trend
        count = round(steering.limited_examples)
        examples = "example" if count == 1 else "examples"
        few = f"the run ended after only {count} {examples} with a limited pair"
        outcome = f"The flow loss did little: {f'it acted on only {self._reach()}' if is_sparse else few}."
        if self.config.weight == "auto" and not steering.has_start:
            outcome += f' weight="auto" never started, since it first measures {START_EXAMPLES} such examples.'
        if is_sparse:
            return f"{outcome} {self._advice()}"
        is_weak = steering.is_negligible(self.config.weight)
        return f"{outcome} Train for longer" + (', and raise the weight or use weight="auto".' if is_weak else ".")

    def _reach(self) -> str:
        limited, examples = self.totals.limited_examples, self.totals.examples
        return f"{limited:,.0f} of {examples:,.0f} examples ({limited / max(examples, 1):.1%})"

    def _advice(self) -> str:
        return advice_for(self.seen.example_text, self.seen.tagger)
