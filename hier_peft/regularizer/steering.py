"""Follow the flow loss through a run, and with `weight="auto"` steer λ until a set fraction of it is left.

A step's flow depends far more on which examples it drew than on the model: most have no limited pair, and a few have
hundreds. So what is followed is flow / exposure, where exposure is the flow that evenly spread attention would have on
the same examples, and a step with no limited pair changes nothing.
"""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_record, write_record
from hier_peft.regularizer.meters import Totals

STATE_NAME = "hierarchy_state.json"

TARGET = 0.08
"""The share of its starting value that the flow loss is steered to."""
DESCENT = 0.5
"""The share of the run over which the aim falls to the target."""
START_EXAMPLES, MEMORY = 12, 16
"""How many examples with a limited pair the start is measured on, and the present is smoothed over."""
MEASURING_WEIGHT = 0.1
"""λ until the start is known."""
FIRST, LOWEST, HIGHEST = 0.2, 0.001, 1.0
"""Where λ then begins, and its bounds, in units of the λ that made the flow term equal to the LM loss at the start.

A higher bound costs LM loss and buys little: under Adam, the learning rate then sets how fast the flow falls."""
CEILING = 1e5
NEGLIGIBLE = 0.01
"""A flow term that starts below this share of the LM loss has little say in a short run."""


@dataclass
class Steering:
    """It is fed totals over all ranks, so it is the same on each."""

    auto_weight: float = MEASURING_WEIGHT
    limited_examples: float = 0.0
    start_lm_loss: float = 0.0
    start_flow: float = 0.0
    start_exposure: float = 0.0
    recent_flow: float = 0.0
    recent_exposure: float = 0.0

    @property
    def has_start(self) -> bool:
        return self.limited_examples >= START_EXAMPLES and self.start_flow > 0

    @property
    def has_trend(self) -> bool:
        """Whether enough examples have come after the start to tell the present from it."""
        return self.has_start and self.limited_examples >= START_EXAMPLES + MEMORY

    @property
    def rates(self) -> tuple[float, float]:
        """Flow over exposure, at the start and now."""
        return self.start_flow / self.start_exposure, self.recent_flow / self.recent_exposure

    @property
    def remaining(self) -> float:
        """The flow now, as a share of the flow at the start."""
        start, now = self.rates
        return now / start

    def is_negligible(self, weight: float | str) -> bool:
        return not isinstance(weight, str) and weight * self.start_flow < NEGLIGIBLE * self.start_lm_loss

    def shortfall(self, weight: float | str) -> str | None:
        """What to tell the user of a run with this weight that ends now, if it did much less than they may think."""
        is_auto = isinstance(weight, str)
        if self._has_more_left_than(0.7):
            outcome = "has hardly moved"
        elif not self._has_more_left_than(3 * TARGET):
            return None
        elif is_auto:
            outcome = f"has missed its aim of {TARGET:.0%}"
        elif self.is_negligible(weight):
            # Training on the LM loss alone moves the flow by this much, up or down.
            outcome = "has fallen only part of the way, and perhaps by itself"
        else:
            return None
        advice = "Train for longer, or raise the learning rate" if is_auto else 'Raise the weight, or use weight="auto"'
        return (
            f"The flow loss {outcome}: it is at about {self.remaining:.0%} of where it began, with λ = "
            f"{self.auto_weight if is_auto else weight:.3g}. {advice}, if the hierarchy is to shape attention."
        )

    def _has_more_left_than(self, share: float) -> bool:
        return self.has_trend and self.remaining > share

    def update(self, step: Totals, steps_done: int, max_steps: int) -> None:
        if not math.isfinite(step.lm_loss + step.flow_loss):
            return  # Loss scaling skips such a step.
        had_start = self.has_start
        if not had_start:
            self.start_lm_loss += step.lm_loss
            self.start_flow += step.flow_loss
            self.start_exposure += step.exposure
        kept = math.exp(-step.limited_examples / MEMORY)
        self.recent_flow = kept * self.recent_flow + step.flow_loss
        self.recent_exposure = kept * self.recent_exposure + step.exposure
        self.limited_examples += step.limited_examples
        if not self.has_start or not step.limited_examples:
            return

        unit = self.start_lm_loss / self.start_flow
        aim = TARGET ** min(steps_done / (DESCENT * max_steps), 1)
        excess = max(-1.0, min(1.0, math.log(max(self.remaining, 1e-9) / aim)))
        # A short run has few steps in which to find λ; a long one can afford to be calm.
        gain = max(0.01, min(0.1, 8 / max_steps))
        weight = self.auto_weight * math.exp(gain * excess) if had_start else FIRST * unit
        self.auto_weight = min(max(weight, LOWEST * unit), HIGHEST * unit, CEILING)

    def save(self, folder: Path) -> None:
        write_record(folder / STATE_NAME, dataclasses.asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Steering":
        state = read_record(folder / STATE_NAME)
        try:
            return cls(**{name: float(value) for name, value in state.items() if name != "format_version"})
        except (ValueError, TypeError) as error:
            raise HierPeftError(f"{folder / STATE_NAME}, the regularizer's state, cannot be read: {error}") from error
