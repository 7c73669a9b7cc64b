import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hier_peft import Level, get_tagger
from tests.taggers.fragments import FRAGMENTS

TAGGERS = ["lean", "lean-paper", "coq", "isabelle"]
TEXTS = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=60).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TEXTS)
def test_spans_cover_any_text(text):
    for name in TAGGERS:
        spans = get_tagger(name).tag(text)
        assert [span.start for span in spans] + [len(text)] == [0] + [span.end for span in spans]
        assert all(span.start < span.end and isinstance(span.level, Level) for span in spans)


@pytest.mark.parametrize("name", TAGGERS)
def test_no_repeated_fragment_takes_quadratic_time(name):
    """Not a measure of speed: each text takes hundredths of a second, and many seconds if time is quadratic."""

    def give_up(*_):
        pytest.fail(f"{fragment!r}, repeated, does not finish")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    try:
        for fragment in FRAGMENTS:
            signal.setitimer(signal.ITIMER_VIRTUAL, 3)
            get_tagger(name).tag("h : " + fragment * (40_000 // len(fragment)) + " Type ⊢")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
