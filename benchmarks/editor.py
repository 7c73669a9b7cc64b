"""What `hier-peft serve` adds to the generator's own time, what batching saves, and whether its memory grows.

    python -m benchmarks.editor --model runs/mine

The generator in this process and the server take turns on the same states, so both meet the same machine.
"""

import argparse
import http.client
import json
import re
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

STEPS = Path(__file__).parent.parent / "hier_peft" / "demo_data" / "steps.jsonl"


@contextmanager
def server(*flags, **options):
    """The real command on a free port: its process, the port, and what it said as it started."""
    command = [sys.executable, "-m", "hier_peft", "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = ""
            while not (found := re.search(r"Listening on \S+:(\d+)", said)):
                said += (line := process.stderr.readline())
                if not line:
                    raise RuntimeError(f"The server did not start:\n{said}")
            yield process, int(found[1]), said
        finally:
            process.kill()


def post(port, path, body, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def abandon(port, body, sent=None):
    """Hang up after the request, or after so many bytes of its body."""
    content = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(content)
        connection.sendall(head + content[:sent])


def mixed_load(port, states, count):
    """A fifth each: LeanCopilot's, llmstep's with a prefix, malformed, abandoned, and cut off."""
    for number in range(count):
        state, kind = states[number // 5 % len(states)], number % 5
        if kind > 2:
            abandon(port, {"tactic_state": state}, None if kind == 3 else 5)
            continue
        path, body = [("/generate", {"input": state}), ("/", {"tactic_state": state, "prefix": "e"}), ("/", b"{")][kind]
        if (status := post(port, path, body)[0]) != (400 if kind == 2 else 200):
            raise RuntimeError(f"Request {number} got the status {status}.")


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main():
    from hier_peft.proving.search.settings import SearchSettings
    from hier_peft.proving.tactics.local import LocalGenerator
    from hier_peft.proving.tactics.request import Request

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--requests", type=int, default=1000)
    args = parser.parse_args()
    states = [json.loads(line)["state"] for line in STEPS.read_text().splitlines()][::16][:32]
    generator, settings = LocalGenerator.load(args.model), SearchSettings()
    with server("--model", args.model) as (process, port, _), ThreadPoolExecutor(8) as pool:

        def ask(state):
            post(port, "/generate", {"input": state})

        def generate(state):
            generator.generate(Request(state, settings.samples, 0, settings))

        generate(states[0])
        own, served = zip(*((seconds(generate, state), seconds(ask, state)) for state in states * 2), strict=True)
        print(f"One request: {1000 * statistics.mean(served):.0f} ms, {sum(served) / sum(own):.2f}× the generator")
        in_a_row = at_once = 0.0
        for eight in (states[start : start + 8] for start in range(0, len(states), 8)):
            in_a_row += sum(seconds(ask, state) for state in eight)
            at_once += seconds(lambda group: list(pool.map(ask, group)), eight)
        print(f"Eight at once: {at_once / in_a_row:.2f}× the time of eight in a row")
        for done in range(0, args.requests + 1, args.requests // 4):
            mixed_load(port, states, args.requests // 4 if done else 0)
            print(f"After {done:5,} mixed requests: {psutil.Process(process.pid).memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
