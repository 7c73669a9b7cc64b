from hier_peft import Level, get_tagger
from hier_peft.taggers.tokens import has_limited_pair
from tests.tiny import make_steps


def levels(tagger, text):
    return [span.level for span in get_tagger(tagger).tag(text) for _ in range(span.start, span.end)]


def test_the_control_penalises_the_same_states_in_other_places():
    for index, step in enumerate(make_steps(60)):
        prompt = f"[GOAL]{step['state']}[PROOFSTEP]"
        true, shuffled = (levels(tagger, prompt + step["tactic"]) for tagger in ("lean", "lean-shuffled"))
        assert has_limited_pair(shuffled) == (shuffled != true) == (index % 3 != 0)
        assert set(shuffled[prompt.rindex("⊢") :]) == {Level.GOAL}
        assert levels("lean-shuffled", prompt) == shuffled[: len(prompt)]
