"""`Deadline`: for a caller that waits by the wall clock, and may stop waiting."""

import math
import time
from dataclasses import dataclass

TOO_LATE = "the call's time was up"


@dataclass
class Deadline:
    """Searches end at `end_of_search`, while loading and checking go on. Once it `is_cancelled`, all work ends."""

    end_of_search: float = math.inf
    is_cancelled: bool = False

    def has_come(self, is_searching: bool) -> bool:
        return self.is_cancelled or (is_searching and time.monotonic() > self.end_of_search)
