"""How candidates are decoded."""

from typing import Literal, Protocol

Decoding = Literal["beam", "sample"]
BEAM: Decoding = "beam"
SAMPLE: Decoding = "sample"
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
