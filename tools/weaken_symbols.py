"""Makes the GNU unique symbols of 64-bit shared libraries weak.

The dynamic linker merges unique symbols across a process, whatever their version. PoCL's LLVM would
then share its registries with lavapipe's, and crash.
"""

import struct
import sys
from pathlib import Path

DYNAMIC_SYMBOLS, UNIQUE, WEAK = 11, 10, 2


def weaken(library: Path) -> None:
    data = bytearray(library.read_bytes())
    sections, section_bytes, count = struct.unpack_from("<Q10xHH", data, 40)
    for number in range(count):
        kind, start, size = struct.unpack_from("<4xI16xQQ", data, sections + number * section_bytes)
        if kind == DYNAMIC_SYMBOLS:
            for info in range(start + 4, start + size, 24):
                if data[info] >> 4 == UNIQUE:
                    data[info] = WEAK << 4 | data[info] & 15
    changed = library.with_suffix(".new")  # The old file is linked to the package cache.
    changed.write_bytes(data)
    changed.replace(library)


if __name__ == "__main__":
    for path in {Path(name).resolve() for name in sys.argv[1:]}:
        weaken(path)
