"""Checks Treadle's results, and times it beside its peers."""

import argparse
import dataclasses
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

MODEL_SUITES = ("models", "wide", "fresh")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="run only the rows whose names contain one of these")
    add("--device", choices=("cpu", "cuda", "webgpu"), default="cpu")
    add(
        "--suite",
        choices=(
            *MODEL_SUITES,
            "hub",
            "quantized",
            "arrays",
            "gradients",
            "recurrences",
            "attention",
            "training",
            "tuning",
            "startup",
            "llm",
        ),
        default="models",
        help="what to time",
    )
    add(
        "--sizes", type=int, nargs="+", help="the sizes of the array programs, or a prompt's length"
    )
    add("--exporter", choices=("dynamo", "script"), default="dynamo", help="PyTorch's exporter")
    add(
        "--models",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "models",
        help="the folder of ONNX files, where missing ones are put",
    )
    add("--pretrained", action="store_true", help="take ResNet-50's weights from Hugging Face")
    add("--rounds", type=int, default=5, help="the turns that each runtime gets")
    add("--compile", action="store_true", help="on a GPU or in training, also time torch.compile")
    add("--json", action="store_true", help="print the figures as JSON")
    add("--chart", type=Path, help="draw the ratios of models, wide or fresh into this SVG file")
    arguments = parser.parse_args()
    if arguments.chart and (arguments.suite not in MODEL_SUITES or arguments.device == "webgpu"):
        parser.error(f"--chart serves {', '.join(MODEL_SUITES)} on the CPU and on CUDA")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # The peers report their use to their makers. OpenVINO's converter does so on import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    models = "gpu" if arguments.device == "cuda" else arguments.device
    modules = dict.fromkeys(MODEL_SUITES, models)
    modules["llm"] = "llm" if arguments.device == "cpu" else "llm_gpu"
    suite = importlib.import_module(modules.get(arguments.suite, arguments.suite))
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TREADLE_CACHE_DIR"] = empty_cache
        report = suite.measure(arguments)
    print(json.dumps(dataclasses.asdict(report), indent=2) if arguments.json else report)
    if arguments.chart:
        importlib.import_module("chart").draw(report.ratios(), report.machine, arguments.chart)


if __name__ == "__main__":
    main()
