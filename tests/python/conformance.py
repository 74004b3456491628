"""The onnx package's node tests, judged at its own tolerances, and the table of their results.

python conformance.py run DEVICE > DEVICE.json
python conformance.py table cpu.json cuda.json ... > docs/conformance.md
"""

import collections
import json
import multiprocessing
import re
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import treadle


def wrapped(case, inputs, stored, actual):
    bits = int(stored.dtype.name[-1])
    least = 0 if stored.dtype.name.startswith("u") else -(2 ** (bits - 1))
    return ((inputs[0].astype(int) - least) % 2**bits + least).astype(stored.dtype), case


def averaged(case, inputs, stored, actual):
    padded = np.pad(inputs[0], [(0, 0)] * 2 + [(0, 1)] * 3, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (9, 9, 9), (2, 3, 4))
    return np.nanmean(windows[:, :, ::3, ::3, ::3, ::2, ::2, ::2], (5, 6, 7)), case


# The cases whose stored results the specification does not demand: why, and what gives the result
# and the tolerances that they are held to instead.
UNMATCHABLE = {
    "castlike_FLOAT(16)?_to_U?INT[24]": (
        "onnx 1.21 and 1.24 expect different results of the same model and input. The floats are "
        "out of range, which Cast leaves undefined. Held to 1.21 and onnxruntime, which wrap them",
        wrapped,
    ),
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The same two releases differ. Held to 1.21 and onnxruntime, which do not count the "
        "overhang of `ceil_mode` as padding",
        averaged,
    ),
    "bernoulli": (
        "The stored result is one draw of NumPy's global generator, which no `seed` reproduces. "
        "Held to giving 0 or 1; another test checks the distribution",
        lambda case, inputs, stored, actual: ((actual != 0).astype(stored.dtype), case),
    ),
    "dft_inverse(_opset19)?$": (
        "The stored result is 2e-7 where the transform is 0, and the tolerance is 1e-7. Held to "
        "within 4e-6, which is 1 ulp of the largest element",
        lambda case, inputs, stored, actual: (stored, case._replace(atol=4e-6)),
    ),
    "attention_4d(_causal)?_fp16": (
        "Only on GPUs, whose matrix units take the weights as float16 before they are normalised. "
        "Held to within 2 ulp, where the tolerance is 1 to 2",
        lambda case, inputs, stored, actual: (stored, case._replace(rtol=2**-9)),
    ),
}


class Case(NamedTuple):
    name: str
    operator: str
    numeric: bool
    model: bytes
    runs: list
    rtol: float
    atol: float


def load_cases():
    import onnx
    from onnx.backend.test.loader import load_model_tests

    def arrays(values):
        convert = onnx.numpy_helper.to_array
        return [convert(x) if isinstance(x, onnx.TensorProto) else x for x in values]

    with warnings.catch_warnings(action="ignore"):
        tests = {test.name: test for test in load_model_tests(kind="node")}
    cases = []
    for name, test in sorted(tests.items()):
        # A function's expansion counts as a case of that function.
        graph = tests.get(name.partition("_expanded")[0], test).model.graph
        types = str([port.type for port in (*graph.input, *graph.output)])
        node = graph.node[-1]
        numeric = "elem_type: 8\n" not in types and node.domain != "ai.onnx.ml"
        runs = [(arrays(inputs), arrays(outputs)) for inputs, outputs in test.data_sets]
        model = test.model.SerializeToString()
        cases.append(Case(name, node.op_type, numeric, model, runs, test.rtol, test.atol))
    return cases


def compare(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for got, wanted in zip(actual, expected, strict=True):
            compare(got, wanted, case)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                actual.astype(float), expected.astype(float), rtol, case.atol
            )


def excuse(name):
    return next((how for part, how in UNMATCHABLE.items() if re.match(f"test_{part}", name)), None)


def judge(case, device):
    """One of "passed", "refused", "unmatchable" and "wrong", and the message."""
    verdict = "passed"
    try:
        session = treadle.InferenceSession(case.model, device=device)
        names = [port.name for port in session.get_inputs()]
        for inputs, outputs in case.runs:
            results = session.run(None, dict(zip(names, inputs, strict=True)))
            try:
                compare(results, outputs, case)
            except AssertionError:
                if not excuse(case.name):
                    raise
                (actual,), (stored,) = results, outputs
                compare(actual, *excuse(case.name)[1](case, inputs, stored, actual))
                verdict = "unmatchable"
    except treadle.UnsupportedError as error:
        return "refused", str(error)
    except (treadle.Error, AssertionError) as error:
        return "wrong", " ".join(str(error).split())[:300]
    return verdict, ""


def run(cases, device):
    with multiprocessing.get_context("spawn").Pool() as pool:
        verdicts = pool.starmap(judge, [(case, device) for case in cases], chunksize=8)
    name = treadle.resolve_device(device)
    hardware = next(each.description for each in treadle.devices() if each.name == name)
    names = [case.name for case in cases]
    return {
        "device": device,
        "hardware": hardware,
        "cases": dict(zip(names, verdicts, strict=True)),
    }


def print_table(cases, reports):
    import onnx

    def rows(head, body):
        print("\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head]))
        print("|---" * len(head) + "|")
        print("\n".join("| " + " | ".join(map(str, row)) + " |" for row in body), end="\n\n")

    def tally(report, some):
        return collections.Counter(report["cases"].get(c.name, ["not run"])[0] for c in some)

    def share(report, some):
        counts = tally(report, some)
        tried = len(some) - counts["not run"]
        if not tried:
            return "not run"
        return counts["passed"] if tried == len(some) else f"{counts['passed']} of {tried} run"

    numeric = [case for case in cases if case.numeric]
    print(f"""# ONNX conformance

The node tests of onnx {onnx.__version__}, at that package's own tolerances. Of its {len(cases):,}
cases, {len(numeric):,} are on numeric tensors and count here. The rest use strings or `ai.onnx.ml`,
and are refused, as are ImageDecoder and, on WebGPU, float64.
`tests/python/conformance.py` runs them and writes this page.
""")
    kinds = ["passed", "refused", "unmatchable", "wrong", "not run"]
    summary = []
    for report in reports:
        counts = tally(report, numeric)
        rate = counts["passed"] / (len(numeric) - counts["not run"])
        summary.append(
            [report["device"], report["hardware"], f"{rate:.1%}", *map(counts.__getitem__, kinds)]
        )
    rows(["Device", "Hardware", "Share", *map(str.capitalize, kinds)], summary)

    print("""## Unmatchable cases

The specification does not demand their stored results. Each is held to another check, and counts as
wrong if it fails that.
""")
    excused = collections.defaultdict(list)
    for case in filter(lambda case: excuse(case.name), cases):
        excused[excuse(case.name)[0]].append(f"`{case.name.removeprefix('test_')}`")
    rows(["Cases", "Why"], [[", ".join(names), why] for why, names in excused.items()])

    print("## Cases passed, by operator\n\nThose that pass everywhere are left out.\n")
    groups = collections.defaultdict(list)
    for case in numeric:
        groups[case.operator].append(case)
    body = [
        [operator, len(some), *(share(report, some) for report in reports)]
        for operator, some in sorted(groups.items())
        if any(tally(report, some).keys() - {"passed", "not run"} for report in reports)
    ]
    rows(["Operator", "Cases", *(report["device"] for report in reports)], body)


if __name__ == "__main__":
    if sys.argv[1] == "run":
        json.dump(run(load_cases(), sys.argv[2]), sys.stdout)
    else:
        print_table(load_cases(), [json.loads(Path(name).read_text()) for name in sys.argv[2:]])
