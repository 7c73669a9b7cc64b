"""`hier-peft install-lean`"""

import sys

from hier_peft.lean.build import build_program, program_path
from hier_peft.lean.install import install_lean
from hier_peft.lean.toolchain import LeanNotFoundError, Toolchain, find_toolchain, installed_prefix


def command() -> None:
    """Install Lean from conda-forge, unless there is one already, and build the program that drives it."""
    try:
        toolchain = find_toolchain()
    except LeanNotFoundError:
        print(f"Installing Lean into {installed_prefix()} (0.8 GB to download, 4 GB on disk).", file=sys.stderr)
        install_lean()
        toolchain = find_toolchain()
    build_with_notice(toolchain)
    print(f"{toolchain.version} is ready in {toolchain.sysroot}")


def build_with_notice(toolchain: Toolchain) -> None:
    if not program_path(toolchain).exists():
        print("Building the program that drives Lean. This takes about a minute, once.", file=sys.stderr)
        build_program(toolchain)
