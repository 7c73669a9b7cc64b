"""Text to spans to token levels. Nothing here imports torch or transformers."""

from hier_peft.taggers.guess import likelier_tagger
from hier_peft.taggers.registry import get_tagger, register_tagger, tagger_name, tagger_names
from hier_peft.taggers.spans import Tagger
from hier_peft.taggers.tokens import TokenTagger, has_limited_pair, token_levels

__all__ = [
    "Tagger",
    "TokenTagger",
    "get_tagger",
    "has_limited_pair",
    "likelier_tagger",
    "register_tagger",
    "tagger_name",
    "tagger_names",
    "token_levels",
]
