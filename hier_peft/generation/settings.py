"""How candidates are decoded."""

from typing import Protocol

BEAM, SAMPLE = DECODINGS = ("beam", "sample")
DEFAULT_BATCH_SIZE = 128
MAX_SAMPLES = 1024


class DecodingSettings(Protocol):
    """The part of a search's settings that a generator reads."""

    @property
    def decoding(self) -> str: ...
    @property
    def temperature(self) -> float: ...
    @property
    def top_p(self) -> float: ...
    @property
    def max_new_tokens(self) -> int: ...
