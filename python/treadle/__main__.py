"""Hands over to the native `treadle` program, which the wheel carries."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / "treadle", ["treadle", *sys.argv[1:]])


if __name__ == "__main__":
    main()
