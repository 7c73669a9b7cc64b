"""Start a Python that has imported torch and transformers already, which saves ten seconds a process.

A server imports the libraries once. A Python that finds its address in the environment hands over its command line,
environment and files, and stands in for the fork that does the work: it passes signals on, and ends as the fork does.
So launchers start their ranks as they always do. `hier_peft` itself is imported anew in each fork.
"""

import contextlib
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading

ADDRESS = "TEST_FORK_SERVER"
LIBRARIES = ("transformers.trainer", "peft", "datasets", "torch.distributed.run", "bitsandbytes", "deepspeed")
MAX_FILES = 64


def hand_over():
    """Returns only if this process must do its own work."""
    command = [word for index, word in enumerate(sys.orig_argv) if index and (index, word) != (1, "-u")]
    has_other_options = not command or (command[0].startswith("-") and command[0] not in ("-m", "-c"))
    if has_other_options or "resource_tracker" in " ".join(command):  # That one needs no library.
        return
    files = list(filter(is_open, range(1024)))  # Beside its streams, a child of multiprocessing inherits pipes.
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.environ[ADDRESS])
    socket.send_fds(server, [json.dumps(files).encode().ljust(512)], files)
    request = {"command": command, "environment": dict(os.environ), "folder": os.path.realpath("."), "path": sys.path}
    server.sendall(json.dumps(request).encode() + b"\n")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: server.sendall(b"%d\n" % number))
    status = int(server.recv(16))
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def is_open(number):
    try:
        return bool(os.fstat(number))
    except OSError:
        return False


def accept(listener):
    """Returns in a fork, with a connection. The server itself ends when its owner closes its standard input."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def supervise(connection):
    """Returns in a further fork, with the request. This process reports how that one ends."""
    header, received, *_ = socket.recv_fds(connection, 512, MAX_FILES)
    numbers = json.loads(header)
    # Each goes to the number that it had, which none of the others may be holding then.
    files = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in received]
    for file in received:
        os.close(file)
    lines = connection.makefile("rb")
    request = json.loads(lines.readline())
    if not (worker := os.fork()):
        lines.close()
        connection.close()
        for number, file in zip(numbers, files, strict=True):
            os.dup2(file, number)
            os.close(file)
        return request

    def pass_signals_on():
        for line in lines:
            os.kill(worker, int(line))
        os.kill(worker, signal.SIGKILL)  # The stand-in has been killed.

    threading.Thread(target=pass_signals_on, daemon=True).start()
    with contextlib.suppress(OSError):
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    os._exit(0)


def run(command, environment, folder, path):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # Ranks that began with the same random numbers would hide a missing seed.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()
    first, *rest = command
    sys.path[:] = [folder if first in ("-m", "-c") else os.path.dirname(os.path.realpath(first)), *path]  # noqa: PTH120
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv = command
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    for library in LIBRARIES:
        with contextlib.suppress(ImportError):
            importlib.import_module(library)
    gc.freeze()
    run(**supervise(accept(socket.socket(fileno=int(sys.argv[1])))))
