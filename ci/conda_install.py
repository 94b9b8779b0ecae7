"""Usage: conda_install.py PREFIX CACHE SPEC...

Installs conda-forge's packages without a conda client, for ci/conda-client.
"""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: str, cache: str, *specs: str) -> None:
    records = await solve(["conda-forge"], specs, Gateway(Path(cache)), virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=Path(cache), show_progress=False)


asyncio.run(main(*sys.argv[1:]))
