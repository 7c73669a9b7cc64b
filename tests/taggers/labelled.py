"""Texts written with their levels: `§t` starts type level, and `§x`, `§c`, `§i`, `§g` context, case, instance, goal."""

import re

from hier_peft import get_tagger

LETTERS = "xctig"


def assert_tagged(labelled, tagger="lean"):
    text = re.sub("§.", "", labelled)
    spans = get_tagger(tagger).tag(text)
    assert "".join(f"§{LETTERS[level]}{text[start:end]}" for start, end, level in spans) == labelled


def character_levels(text, tagger="lean"):
    return [level for start, end, level in get_tagger(tagger).tag(text) for _ in range(start, end)]
