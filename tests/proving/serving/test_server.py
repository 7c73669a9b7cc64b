"""The editor's server, over real sockets on loopback."""

import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
import torch
import uvicorn

import hier_peft
from benchmarks.editor import abandon, mixed_load, post, server
from hier_peft import HierPeftError
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.serving import limits
from hier_peft.proving.serving.app import make_app
from hier_peft.proving.serving.suggester import Suggester
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.proving.tactics.request import Request
from tests.launching import preloaded
from tests.taggers import toy_tokenizers
from tests.tiny import make_model, make_steps, make_tokenizer

STATES = [step["state"] for step in make_steps(8)]
QUESTION = {"tactic_state": STATES[0]}


@contextmanager
def in_process(generator, key=None, queue=8, time_limit=60, project=None):
    suggester = Suggester(generator, SearchSettings(time_limit=time_limit, max_new_tokens=16), queue, project)
    running = uvicorn.Server(uvicorn.Config(make_app(suggester, key, is_local=not key), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            running.should_exit = True
            suggester.close()
            thread.join()


def wait_for(port, in_progress):
    deadline = time.monotonic() + 60
    while post(port, "/health", None)[1]["in_progress"] != in_progress:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_one_port_answers_both_protocols_for_long_and_stops_cleanly(prover_folder):
    expected = LocalGenerator.load(prover_folder).generate(Request(STATES[0], 4, 0, SearchSettings(max_new_tokens=16)))
    with server("--model", prover_folder, "--samples", 4, "--max-new-tokens", 16) as (process, port, said):
        status, reply = post(port, "/generate", {"name": "any", "input": STATES[0], "prefix": ""})
        outputs = [one["output"] for one in reply["outputs"]]
        assert (status, outputs) == (200, list(dict.fromkeys(one.text for one in expected if one.text)))
        scores = [one["score"] for one in reply["outputs"]]
        assert (scores == sorted(scores, reverse=True), 0.5 < sum(scores) <= 1) == (True, True)
        wrong_type = {"Content-Type": "application/x-www-form-urlencoded"}
        assert post(port, "/", {**QUESTION, "context": "…"}, **wrong_type) == (200, {"suggestions": outputs})
        assert post(port, "/", {**QUESTION, "prefix": " ome"})[1]["suggestions"][0] == " omega"

        memory = []
        for count in (150, 350):
            mixed_load(port, STATES, count)
            wait_for(port, 0)
            memory.append(psutil.Process(process.pid).memory_info().rss / 2**20)
        assert memory[1] < memory[0] + 10
        process.send_signal(signal.SIGTERM)
        assert (process.wait(60), process.stderr.read(), "also shows" in said) == (0, "", False)


@pytest.mark.parametrize("make", [make_tokenizer, toy_tokenizers.sentencepiece])
@pytest.mark.parametrize("prompt_format", ["llmstep", "deepseek-prover-steps"])
@pytest.mark.parametrize("decoding", ["beam", "sample"])
def test_every_candidate_begins_with_the_prefix(make, prompt_format, decoding):
    tokenizer = make()
    model = make_model(vocab_size=len(tokenizer))
    # One stray byte makes SentencePiece decode all bytes before it as garbage, and a random model writes many.
    stray = [token for piece, token in tokenizer.get_vocab().items() if re.fullmatch("<0x[89A-F].>", piece)]
    model.lm_head.register_forward_hook(lambda *call: call[2].index_fill(-1, torch.tensor(stray).long(), -50))
    generator = LocalGenerator(model, tokenizer, prompt_format)
    settings, context = SearchSettings(decoding=decoding, max_new_tokens=24), ProofContext("t", "", "t := by", ())
    for prefix in ("o", "ome", "exact Nat.le_o", "simp [", "exact ⟨𝕜", "exact h.1 ▸ ⟨"):
        candidates = generator.generate(Request(STATES[0], 4, 0, settings, context, prefix=prefix))
        assert [candidate.text[: len(prefix)] for candidate in candidates] == [prefix] * 4


def test_a_prefix_that_ends_inside_a_token_is_completed_by_that_token(prover_folder):
    generator = LocalGenerator.load(prover_folder)
    free = generator.decode([Request(STATES[0], 8, 0, SearchSettings())])[0][0]
    text = generator.tokenizer.decode(free.tokens[:-1])
    assert len(free.tokens) - 1 < len(text)
    for length in range(1, len(text)):
        request = Request(STATES[0], 4, 0, SearchSettings(), prefix=text[:length])
        assert generator.decode([request])[0][0].tokens == free.tokens


def test_requests_that_arrive_together_share_the_models_passes(prover_folder, monkeypatch):
    generator, batches, may_go_on = LocalGenerator.load(prover_folder), [], threading.Event()
    generate_batch = generator.generate_batch

    def watched(requests):
        batches.append(len(requests))
        may_go_on.wait()
        return generate_batch(requests)

    with in_process(generator) as port, ThreadPoolExecutor(8) as pool:
        alone = [post(port, "/", {"tactic_state": state}) for state in STATES]
        monkeypatch.setattr(generator, "generate_batch", watched)
        together = pool.map(lambda state: post(port, "/", {"tactic_state": state}), STATES)
        while sum(batches) + len(generator._waiting) < 8:
            time.sleep(0.01)
        may_go_on.set()
        assert list(together) == alone
    assert len(batches) <= 2


def test_the_model_stops_for_a_request_that_nobody_waits_for():
    model, passes = make_model(), []
    generator = LocalGenerator(model, make_tokenizer(), "llmstep")
    model.register_forward_hook(lambda *_: passes.append(1))
    generator.generate(Request(STATES[0], 4, 0, SearchSettings(), is_abandoned=lambda: len(passes) >= 3))
    assert len(passes) == 3


class Endless(FixedTactics):
    def generate(self, request):
        while not request.is_abandoned():
            time.sleep(0.01)
        return []


def test_a_full_queue_refuses_and_a_client_that_hangs_up_frees_its_place():
    with in_process(Endless(["rfl"]), queue=1) as port:
        with socket.create_connection(("127.0.0.1", port)) as waiting:
            waiting.sendall(b'POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 20\r\n\r\n{"tactic_state":"p"}')
            wait_for(port, 1)
            assert post(port, "/", QUESTION) == (503, {"error": "1 requests are waiting already. Try again soon."})
        wait_for(port, 0)
    with in_process(Endless(["rfl"]), time_limit=0.05) as port:
        assert post(port, "/", QUESTION) == (504, {"error": "The model took more than 0.05 s."})
        wait_for(port, 0)


def test_bad_requests_get_their_cause(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_FOR_BODY", 1.0)
    with in_process(FixedTactics(["rfl"])) as port:
        abandon(port, QUESTION, sent=3)
        for body, headers, status, cause in (
            (b"{", {}, 400, "Invalid JSON"),
            (b"\xff", {}, 400, "Invalid JSON"),
            (b"[" * 100_000, {}, 400, "Invalid JSON"),
            (b'{"tactic_state": "\\ud800"}', {}, 400, "Invalid JSON"),
            ({"input": "⊢ p"}, {}, 400, "tactic_state: Field required"),
            ({"tactic_state": " "}, {}, 400, "tactic_state"),
            ({**QUESTION, "prefix": 1}, {}, 400, "prefix"),
            ({"tactic_state": "p" * 50_001}, {}, 413, "50000"),
            (b"", {"Content-Length": "99999999"}, 413, "2,097,152 bytes"),
            (b"{", {"Content-Length": "9"}, 408, "not complete"),
            (QUESTION, {"Origin": "https://example.org"}, 403, "web pages"),
            (QUESTION, {"Origin": "null"}, 403, "web pages"),
            (QUESTION, {"Host": f"example.org:{port}"}, 403, "localhost"),
            (QUESTION, {"Host": "127.0.0.1.example.org"}, 403, "localhost"),
        ):
            found, reply = post(port, "/", body, **headers)
            assert (found, cause in reply["error"]) == (status, True), reply
        for host in ("localhost:6000", "[::1]", "[::1]:23337", "127.0.0.1"):
            assert post(port, "/", QUESTION, Host=host) == (200, {"suggestions": ["rfl"]})


def test_beyond_loopback_it_wants_a_key(monkeypatch):
    monkeypatch.delenv(limits.KEY_VARIABLE, raising=False)
    with pytest.raises(HierPeftError, match="ssh -N -L"):
        hier_peft.serve(tactics=["rfl"], host="0.0.0.0")
    with in_process(FixedTactics(["rfl"]), key="secret") as port:
        keys = ({}, {"Authorization": "Bearer secreT"}, {"Authorization": "Bearer secret"})
        assert [post(port, "/", QUESTION, Host="gpu-box", **key)[0] for key in keys] == [401, 401, 200]
        with pytest.raises(HierPeftError, match="Choose another --port"):
            hier_peft.serve("no model is loaded before that", port=port)


def test_it_says_when_the_prompt_wants_more_than_other_tactics_send(prover_folder):
    flags = ("--model", prover_folder, "--prompt-format", "internlm-step-prover")
    with server(*flags, env=os.environ | preloaded() | {limits.KEY_VARIABLE: "secret"}) as (_, port, said):
        assert "also shows the theorem's name and the proof so far" in said
        assert post(port, "/", QUESTION)[0] == 401
