"""One running copy of our Lean program: requests and replies, under a time and a memory limit."""

import contextlib
import itertools
import json
import os
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from hier_peft.lean.build import build_program
from hier_peft.lean.deadline import TOO_LATE
from hier_peft.lean.memory import private_megabytes
from hier_peft.lean.results import Failure, FailureKind, Site
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.processes import ProcessGroup
from hier_peft.lean.work import Work

DEFAULT_MEMORY_LIMIT_MB = 8192
POLL_SECONDS = 0.05
# How long a cancelled request may take to stop. `sleep` and much of the kernel never look.
GRACE_SECONDS = 1.0
MAX_REPLY_BYTES = 64 * 2**20
MAX_MESSAGE_CHARS = 2000
RUNAWAY_MB = 4096
"""A request that takes this much by itself has only itself to blame for the memory limit, as for a time limit."""
_OUT_OF_RESOURCES = re.compile(r"out of memory|bad_alloc|failed to create thread")

Reply = dict[str, Any]


class RequestError(Exception):
    """A request failed. The worker may have ended with it: see `Worker.has_ended`."""

    def __init__(self, kind: str, message: str, site: Site | None = None) -> None:
        if len(message) > MAX_MESSAGE_CHARS:
            message = message[:MAX_MESSAGE_CHARS] + " […]"
        super().__init__(message)
        self.kind, self.site = kind, site

    def as_failure(self) -> Failure:
        return Failure(FailureKind(self.kind), str(self), self.site)


class Worker:
    """Setting `stop`, from any thread, makes the request in progress and all later ones fail.

    `machine_faults` gets the cause if the process is killed or runs short of memory, since a request that fails so
    may well succeed another time. A time limit counts Lean's `Work`, and `on_wait` gets a request's other seconds.
    While `is_late`, every request runs out of time at once, and the process runs on.
    """

    def __init__(
        self,
        toolchain: Toolchain,
        memory_limit_mb: int,
        stop: threading.Event,
        machine_faults: list[str],
        on_wait: Callable[[float], None],
        is_late: Callable[[], bool],
    ) -> None:
        program = build_program(toolchain)
        self._stop, self._machine_faults, self._on_wait = stop, machine_faults, on_wait
        self._is_late = is_late
        self.warmed_up: set[str] = set()
        """The tactics that were run so that Lean builds an index."""
        self._closed = False
        self._memory_limit_mb = memory_limit_mb
        self._memory_checked = time.monotonic()
        self._ids = itertools.count(1)
        self._to_free: list[int] = []
        self._last_output = b""
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        their_cancellations, self._cancellations = os.pipe()
        theirs = (their_requests, their_replies, their_cancellations)
        self._group = ProcessGroup()
        self._process = self._group.start(
            [program, toolchain.sysroot, *(f"/dev/fd/{pipe}" for pipe in theirs)],
            # Lean's own thread pool would only compete with the other workers.
            env=toolchain.environment | {"LEAN_NUM_THREADS": "1"},
            cwd=toolchain.project,
            pass_fds=theirs,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._usage = psutil.Process(self._process.pid)
        for pipe in theirs:
            os.close(pipe)
        assert self._process.stdout is not None
        self._output = self._process.stdout
        os.set_blocking(self._requests, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._replies, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)

    @property
    def pid(self) -> int:
        return self._process.pid

    def memory_mb(self) -> float:
        return private_megabytes(self.pid)

    def free(self, handle: int) -> None:
        """Let Lean drop a place or a proof state, along with the next request."""
        self._to_free.append(handle)

    def request(self, op: str, timeout: float, **fields: Any) -> tuple[int, Reply]:
        """Returns the handle of what the request stored, and the reply."""
        if self._is_late():
            raise self._timed_out(timeout)
        handle = next(self._ids)
        try:
            line = json.dumps({"id": handle, "op": op, "free": self._to_free, **fields}, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            raise RequestError("syntax", "the text is not valid Unicode") from error
        self._to_free = []
        start, work = time.monotonic(), Work(self._usage)
        try:
            received, cancelled = self._exchange(handle, line + b"\n", timeout, work)
        except BaseException:
            # After Ctrl-C too: a reply left in the pipe would be taken for the next one.
            self.close()
            raise
        finally:
            self._on_wait(time.monotonic() - start - work.seconds)
        reply = json.loads(received)
        if cancelled:
            self.free(handle)
            raise self._timed_out(timeout)
        if "failure" in reply:
            site = reply.get("site") and Site(**reply["site"] | {"goals": tuple(reply["site"]["goals"])})
            raise RequestError(reply["failure"], reply["message"], site)
        return handle, reply

    def _exchange(self, handle: int, unsent: bytes, timeout: float, work: Work) -> tuple[bytearray, bool]:
        deadline, received = timeout, bytearray()
        cancelled, first_memory = False, 0.0
        while not received.endswith(b"\n"):
            if unsent:
                unsent = unsent[_write_some(self._requests, unsent) :]
            for ready, _ in self._selector.select(0.001 if unsent else POLL_SECONDS):
                chunk = os.read(ready.fd, 2**16)
                if not chunk:
                    raise self._crashed()
                if ready.fd == self._replies:
                    received += chunk
                else:
                    self._last_output = (self._last_output + chunk)[-1000:]
            now = time.monotonic()
            if self._stop.is_set():
                raise RequestError("crash", "Lean was stopped")
            if len(received) > MAX_REPLY_BYTES:
                raise RequestError("too_large", f"Lean's reply is longer than {MAX_REPLY_BYTES // 2**20} MB")
            if now - self._memory_checked > POLL_SECONDS:
                self._memory_checked = now
                memory = self.memory_mb()
                first_memory = first_memory or memory
                if memory > self._memory_limit_mb:
                    cause = f"Lean went over its memory limit of {self._memory_limit_mb} MB"
                    raise self._lost("memory", cause, by_machine=memory - first_memory < RUNAWAY_MB)
            if (work.read() > deadline or (self._is_late() and not cancelled)) and not received:
                if cancelled:
                    raise self._timed_out(timeout)
                cancelled, deadline = True, work.seconds + GRACE_SECONDS
                _write_some(self._cancellations, b"%d\n" % handle)
        return received, cancelled

    def _timed_out(self, timeout: float) -> RequestError:
        return RequestError("timeout", TOO_LATE if self._is_late() else f"Lean did not finish within {timeout:g} s")

    def _crashed(self) -> RequestError:
        self._group.kill()
        output = (self._last_output + self._output.read())[-1000:].decode(errors="replace").strip()
        status = self._process.returncode
        # A text that overflows Lean's stack, or makes it give up, does so on any machine.
        gave_up = status in (-signal.SIGSEGV, -signal.SIGABRT) or (status == 1 and "INTERNAL PANIC" in output)
        is_own_doing = gave_up and not _OUT_OF_RESOURCES.search(output)
        how = "was killed" if status == -signal.SIGKILL else f"ended with status {status}"
        return self._lost("crash", f"Lean {how}. {output}".strip(), by_machine=not is_own_doing)

    def _lost(self, kind: str, cause: str, by_machine: bool) -> RequestError:
        if by_machine:
            self._machine_faults.append(cause)
        return RequestError(kind, cause)

    def interrupt(self) -> None:
        """End Lean from another thread. A request in progress fails as a crash."""
        self._process.kill()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._group.kill()
            self._selector.close()
            self._output.close()
            for pipe in (self._requests, self._replies, self._cancellations):
                os.close(pipe)

    def has_ended(self) -> bool:
        return self._closed or self._process.poll() is not None


def _write_some(pipe: int, data: bytes) -> int:
    # A full pipe is tried again, and a dead reader is noticed when its replies end.
    with contextlib.suppress(BlockingIOError, BrokenPipeError):
        return os.write(pipe, data)
    return 0
