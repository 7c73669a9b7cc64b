"""Installing conda-forge's Lean into our cache."""

import asyncio

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.files import locked
from hier_peft.common.terminal import note
from hier_peft.lean.toolchain.finding import cache_folder, installed_marker, installed_prefix

LEAN_PACKAGE = "lean4 4.33.*"


def install_lean(show_progress: bool = True) -> None:
    """Download the newest patch release of Lean, with its C compiler and sources, unless that is the one installed.

    Safe to call from several processes.
    """
    with locked(cache_folder() / "lean.lock"):
        asyncio.run(_install(show_progress))


async def _install(show_progress: bool) -> None:
    rattler = import_extra("rattler", "Installing Lean")
    downloads = cache_folder() / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [LEAN_PACKAGE],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        offered = next(record.version for record in records if record.name.normalized == "lean4")
        installed = (path.name.split("-")[1] for path in installed_prefix().glob("conda-meta/lean4-[0-9]*.json"))
        if installed_marker().exists() and any(rattler.Version(version) >= offered for version in installed):
            return
        note(f"Installing Lean {offered} into {installed_prefix()} (0.8 GB to download, 4 GB on disk).")
        await rattler.install(records, installed_prefix(), cache_dir=downloads, show_progress=show_progress)
        installed_marker().touch()
    # py-rattler's errors share no base class.
    except Exception as error:
        raise HierPeftError(
            f"Lean could not be installed from conda-forge: {error}\n"
            "Check the network and the disk (4 GB) and try again, or install elan and put its `lean` on the PATH."
        ) from error
