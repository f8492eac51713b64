"""Installs conda-forge's micromamba under the folder given, with py-rattler."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(folder: Path) -> None:
    records = await solve(
        ["conda-forge"],
        ["micromamba>=2"],
        gateway=Gateway(cache_dir=folder / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, folder / "env", cache_dir=folder / "packages", show_progress=False)


asyncio.run(main(Path(sys.argv[1])))
os._exit(0)  # rattler's worker threads can crash the interpreter while it shuts down
