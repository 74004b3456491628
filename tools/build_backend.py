"""What pip calls to build Treadle from its source.

The compiler, LLVM and protobuf are on no Python index. So `./dev` gets them from conda-forge, as it
does in a checkout, and builds a wheel that serves any Python from 3.12 on and needs none of them.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scikit_build_core import build

build_sdist = build.build_sdist


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Lets pip refuse an old Python before the build, when there is no CMake yet."""
    settings: dict[str, list[str] | str] = {"wheel.cmake": "false", "wheel.py-api": "py3"}
    return build.prepare_metadata_for_build_wheel(metadata_directory, settings)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    # With no conda client, ./dev uses this interpreter, for which pip has installed py-rattler.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    with TemporaryDirectory(dir=wheel_directory) as folder:
        subprocess.run(
            ["bash", "dev", "wheel", folder], check=True, env={**os.environ, "PATH": path}
        )
        (wheel,) = Path(folder).glob("*.whl")
        return wheel.replace(Path(wheel_directory) / wheel.name).name
