"""Start the project's scripts in processes of their own."""

import atexit
import functools
import os
import socket
import subprocess
import sys
import tempfile

from tests.conftest import ROOT, STARTUP, python_path
from tests.startup.forking import ADDRESS

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": python_path(ROOT),
}


def hub_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith("HF_")}


HUB_VARIABLES = hub_variables(os.environ)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_ranks():
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return ["-m", "torch.distributed.run", "--nproc_per_node=2", *address]


def under_deepspeed():
    """On a CPU it needs LOCAL_SIZE=2 in the environment, to find two devices."""
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return ["-m", "deepspeed.launcher.runner", f"--hostfile={os.devnull}", "--num_gpus=2", *address]


def under_accelerate(*options):
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    return ["-m", "accelerate.commands.launch", "--num_processes=2", *address, *options]


@functools.cache
def preloaded():
    """An environment in which each Python, and each that it starts, is a fork of one that has loaded the libraries."""
    folder = tempfile.TemporaryDirectory()
    environment = ENVIRONMENT | {"HF_ASSETS_CACHE": f"{folder.name}/assets"}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder.name}/forks")
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-u", STARTUP / "forking.py", str(listener.fileno())],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,  # A fork keeps these two objects, which must not believe that they can seek.
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return environment | {ADDRESS: address}


def run_python(*arguments, cwd=ROOT, status=0, fresh=False, **environment):
    """The process's output, errors included. A `fresh` one has imported nothing yet."""
    # The hub's client reads its variables as it is imported.
    fresh = fresh or hub_variables(os.environ | environment) != HUB_VARIABLES
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (ENVIRONMENT if fresh else preloaded()) | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout
