"""A completions server on loopback that answers as a test tells it to."""

import contextlib
import json
import threading

from tests import serving as loopback

HANG, DROP, DRIP = object(), object(), object()


def completions(*texts, logprobs=(-0.5, -0.25)):
    return 200, {"choices": [{"text": text, "logprobs": {"token_logprobs": logprobs}} for text in texts]}


@contextlib.contextmanager
def serving(answer, models=None, greeting=None):
    """`answer(body)` gives a status, a reply and perhaps headers. Yields the address and the requests so far.

    `models` are the cards that /v1/models lists. Without them the server has no such route. `greeting` is
    what it says at its root.
    """
    requests, closing = [], threading.Event()

    class Handler(loopback.QuietHandler):
        def do_GET(self):
            if greeting and self.path == "/":
                return self.reply(200, greeting)
            self.reply(200 if models and self.path == "/v1/models" else 404, {"object": "list", "data": models})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({**body, "path": self.path, "key": self.headers["Authorization"]})
            outcome = answer(body)
            if outcome is HANG:
                closing.wait()
            elif outcome is DRIP:
                self.send_response(200)
                self.end_headers()
                with contextlib.suppress(OSError):
                    for _ in range(100):
                        self.wfile.write(b" ")
                        closing.wait(0.05)
                    self.wfile.write(json.dumps(completions("late")[1]).encode())
            elif outcome is not DROP:
                status, reply, headers = (*outcome, {})[:3]
                self.reply(status, reply, **headers)

    with loopback.serving(Handler) as address:
        try:
            yield address, requests
        finally:
            closing.set()
