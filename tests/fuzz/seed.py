"""seed.py NAME FOLDER: writes the first inputs of the fuzzer NAME."""

import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
import onnx

LONGEST = 4096
COMPILED = (Path(__file__).parents[1] / "python" / "version1.treadle").read_bytes()


def onnx_seeds():
    """The conformance cases, and each again with its settings as weights."""
    for case in sorted((Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx")):
        yield case.read_bytes()
        model = onnx.load(case)
        paths = [
            case.parent / f"test_data_set_0/input_{i}.pb" for i in range(len(model.graph.input))
        ]
        for port, path in list(zip(model.graph.input, paths, strict=True))[1:]:
            if port.type.HasField("tensor_type") and path.exists() and path.stat().st_size < 256:
                model.graph.initializer.append(onnx.load_tensor(path))
                model.graph.initializer[-1].name = port.name
                yield path.read_bytes()
        yield model.SerializeToString()


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def starting(prefix):
    """The members of the compiled file whose names start so."""
    at, entries, members = 20, [], []
    for _ in range(*struct.unpack_from("<I", COMPILED, 16)):
        size, _, length = struct.unpack_from("<QQI", COMPILED, at)
        at += 20 + length
        entries.append((COMPILED[at - length : at].decode(), size))
    at += 8
    for name, size in entries:
        at += -at % 64 + size
        members += [COMPILED[at - size : at]] * name.startswith(prefix)
    return members


def format_seeds():
    header = json.dumps(
        {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]},
            "é": {"dtype": "BOOL", "shape": [], "data_offsets": [12, 13]},
        }
    ).encode()
    catalog = starting("catalog")[0].partition(b"\n")[2]
    parsers = [
        [npy(np.ones((2, 3, 2), ">f4").T, (1, 0)), npy(np.array(True), (3, 0))],
        [struct.pack("<Q", len(header)) + header + bytes(13)],
        [COMPILED],
        [b"treadle 1\n" + catalog],
        starting("cpu-"),
        [b"aBcd16b", b"nChw8c", b"OIhw4i16o4i"],
        starting("programs/"),
        starting("programs/"),
    ]
    return [bytes([number]) + seed for number, seeds in enumerate(parsers) for seed in seeds]


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True)
    seeds = (
        {seed for seed in onnx_seeds() if len(seed) <= LONGEST}
        if sys.argv[1] == "onnx"
        else format_seeds()
    )
    for number, seed in enumerate(sorted(seeds)):
        (folder / str(number)).write_bytes(seed)
