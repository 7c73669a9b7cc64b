import socket

import pytest

from hier_peft import HierarchyWarning, HierPeftError
from hier_peft.data import get_prompt_format
from hier_peft.proving import Candidate, Request
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.endpoint import Endpoint
from hier_peft.proving.tactics.remote import ServerGenerator
from hier_peft.proving.tactics.request import PromptTooLongError
from tests.proving.tactics.serving import DROP, HANG, completions, serving


def ask(url, count=1, prompt_format="llmstep", **options):
    generator = ServerGenerator(url, "prover", get_prompt_format(prompt_format), first_pause=0, **options)
    return generator.generate(Request("⊢ True", count, 7, SearchSettings(decoding="sample", temperature=0.5)))


def in_turn(*outcomes):
    remaining = list(outcomes)
    return serving(lambda _: remaining.pop(0) if remaining[1:] else remaining[0])


@pytest.mark.parametrize("path", ["", "/v1", "/v1/", "/v1/completions"])
def test_the_request_and_the_reply(path):
    with in_turn(completions(" simp\n[/TAC] more", "")) as (url, requests):
        candidates = ask(url + path, 2, "{state}:{tactic}\n[/TAC]", api_key="secret\n")
    assert candidates == [Candidate("simp", -0.75, 2), Candidate("", -0.75, 2)]
    assert requests == [
        {
            **{"path": "/v1/completions", "key": "Bearer secret", "model": "prover", "prompt": "⊢ True:", "n": 2},
            **{"seed": 7, "max_tokens": 128, "temperature": 0.5, "top_p": 1, "logprobs": 1, "stop": ["[/TAC]"]},
            **{"top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1},
            **{"presence_penalty": 0, "frequency_penalty": 0},
        }
    ]


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ((503, b"\x1b[2Jloading"), r"status 503, \\x1b\[2Jloading"),
        ((200, b""), "no completion: empty"),
        ((200, b"<html>"), "no completion: <html>"),
        ((200, {"choices": []}), "no completion"),
        ((200, {"choices": [{"message": "a chat reply"}]}), "no completion"),
        (DROP, "disconnected"),
    ],
)
def test_trouble_is_retried_and_then_reported(trouble, message):
    with in_turn(trouble, trouble, completions("rfl")) as (url, requests):
        assert ask(url, retries=2)[0].text == "rfl"
        assert requests[0] == requests[2]
    with in_turn(trouble) as (url, requests), pytest.raises(HierPeftError, match=f"3 tries: .*{message}"):
        ask(url, retries=2)
    assert len(requests) == 3


def test_a_server_that_hangs_or_is_not_there():
    with in_turn(HANG) as (url, _), pytest.raises(HierPeftError, match="2 tries: timed out"):
        ask(url, retries=1, timeout=0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(HierPeftError, match="refused"):
            ask(f"http://127.0.0.1:{deaf.getsockname()[1]}")


def test_pauses_double_and_obey_the_server(monkeypatch):
    pauses = []
    monkeypatch.setattr("hier_peft.proving.tactics.endpoint._pause", lambda seconds, _: pauses.append(seconds))
    with in_turn((500, b""), (429, b"", {"Retry-After": "9"}), (500, b""), completions("rfl")) as (url, _):
        generator = ServerGenerator(url, "prover", get_prompt_format("llmstep"))
        generator.generate(Request("⊢ True", 1, 0, SearchSettings(decoding="sample")))
    assert pauses == [1, 9, 4]


@pytest.mark.parametrize(
    ("outcome", "error", "message"),
    [
        ((401, b"secret is no key"), HierPeftError, r"\[key\] is no key. Put the API key in HIER_PEFT_API_KEY"),
        ((404, b"no such model"), HierPeftError, "404, no such model"),
        ((302, b"", {"Location": "/elsewhere"}), HierPeftError, "302"),
        ((400, b"This model's maximum context length is 9"), PromptTooLongError, "400"),
    ],
)
def test_a_refusal_is_not_retried(outcome, error, message):
    with in_turn(outcome) as (url, requests), pytest.raises(error, match=message):
        ask(url, 4, api_key="secret")
    assert len(requests) == 1


@pytest.mark.parametrize("refuses", [True, False])
def test_a_server_with_few_slots_is_asked_several_times(refuses):
    def answer(body):
        if refuses and body["n"] > 2:
            return 400, b"n is too large"
        return completions(*(f"t{body['seed'] + index}" for index in range(min(body["n"], 2))))

    with serving(answer) as (url, _):
        assert [candidate.text for candidate in ask(url, 5)] == ["t7", "t8", "t9", "t10", "t11"]


def test_other_forms_of_log_probabilities():
    choices = [{"text": "a", "logprobs": {"content": [{"logprob": -2}, {"logprob": -1}]}}, {"text": "b"}]
    with in_turn((200, {"choices": choices})) as (url, _), pytest.warns(HierarchyWarning, match="equally likely"):
        assert ask(url, 2) == [Candidate("a", -3, 2), Candidate("b", -1, 1)]


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "file:///v1", "http://me:secret@127.0.0.1", "http://127.0.0.1:x"])
def test_an_address_that_cannot_be_meant_is_refused_without_quoting_it(url):
    with pytest.raises(HierPeftError, match="A server's address") as refusal:
        ServerGenerator(url, "prover", get_prompt_format("llmstep"))
    assert "secret" not in str(refusal.value)


def test_a_proxy_that_cannot_be_used_is_named(monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://localhost")
    with pytest.raises(HierPeftError, match="proxy"):
        Endpoint("http://localhost/v1", None)
