"""`hier-peft install-lean`"""

from hier_peft.lean.build import build_program
from hier_peft.terminal import note
from hier_peft.toolchain.finding import LeanNotFoundError, find_toolchain, installed_prefix
from hier_peft.toolchain.install import install_lean


def command() -> None:
    """Install Lean from conda-forge, unless there is one already, and build the program that drives it."""
    try:
        toolchain = find_toolchain()
    except LeanNotFoundError:
        note(f"Installing Lean into {installed_prefix()} (0.8 GB to download, 4 GB on disk).")
        install_lean()
        toolchain = find_toolchain()
    build_program(toolchain)
    print(f"{toolchain.version} is ready in {toolchain.sysroot}")
