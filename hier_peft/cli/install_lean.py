"""`hier-peft install-lean`"""

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import note
from hier_peft.lean.build import build_program
from hier_peft.lean.toolchain.finding import LeanNotFoundError, find_toolchain, installed_prefix
from hier_peft.lean.toolchain.install import install_lean


def command() -> None:
    """Install Lean from conda-forge, unless you have your own, and build the program that drives it.

    Run it again to get a newer patch release.
    """
    try:
        found = find_toolchain()
    except LeanNotFoundError:
        install_lean()
    else:
        if found.sysroot == installed_prefix().resolve():
            _update()
    toolchain = find_toolchain()
    build_program(toolchain)
    print(f"{toolchain.version} is ready in {toolchain.sysroot}")


def _update() -> None:
    try:
        install_lean()
    except HierPeftError as error:
        note(f"note: Lean was not updated. {error}")
