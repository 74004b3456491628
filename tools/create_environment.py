"""Installs a conda environment file with py-rattler, for machines that have no conda client."""

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml  # type: ignore[import-untyped]


async def create(description: Path, prefix: Path) -> None:
    environment = yaml.safe_load(description.read_text())
    channels = [name for name in environment["channels"] if name != "nodefaults"]
    records = await rattler.solve(
        channels, environment["dependencies"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    os._exit(0)  # rattler's threads can crash while the interpreter shuts down.
