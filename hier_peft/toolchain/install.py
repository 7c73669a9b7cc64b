"""Installing conda-forge's Lean into our cache."""

import asyncio

from hier_peft.errors import HierPeftError, import_extra
from hier_peft.files import locked
from hier_peft.toolchain.finding import cache_folder, installed_marker, installed_prefix

LEAN_PACKAGE = "lean4 4.33.*"


def install_lean(show_progress: bool = True) -> None:
    """Download Lean with its C compiler and sources, unless that has been done. Safe to call from several processes."""
    with locked(cache_folder() / "lean.lock"):
        if not installed_marker().exists():
            asyncio.run(_install(show_progress))
            installed_marker().touch()


async def _install(show_progress: bool) -> None:
    rattler = import_extra("rattler", "Installing Lean", "py-rattler")
    downloads = cache_folder() / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [LEAN_PACKAGE],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, installed_prefix(), cache_dir=downloads, show_progress=show_progress)
    # py-rattler's errors share no base class.
    except Exception as error:
        raise HierPeftError(
            f"Lean could not be installed from conda-forge: {error}\n"
            "Check the network and the disk (4 GB) and try again, or install elan and put its `lean` on the PATH."
        ) from error
