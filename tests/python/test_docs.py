"""Runs the examples of the README and the manual, in a folder with the files that they name.

A page's examples run in order and share their names. The CPU stands in for a device that is
absent. Lines with CUDA's pointers and examples with PyTorch's tensors are only compiled.
"""

import os
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import treadle
import treadle.numpy as jnp
from decoders import Checkpoint
from onnx_text import model_of
from samples import DIGITS, EXAMPLE, model, normal
from sampling import DEVICES

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
IMAGE = np.load(EXAMPLE / "sample.npy")
IDS = np.arange(128)[None] % 50
ENCODER = model(
    """(int64[batch_size, sequence_length] input_ids,
        int64[batch_size, sequence_length] attention_mask) => (float[?, ?, ?] hidden) {
        embedded = Gather(table, input_ids)
        projected = MatMul(embedded, classifier)
        normed = Softmax(projected)
        hidden = MatMul(normed, classifier)
    }""",
    table=normal(50, 16),
    classifier=normal(16, 16),
)
AMPLIFIER = model(
    """(float[n] sound, float[32] h) => (float[n] louder, float[32] next) {
        louder = Add(sound, sound)
        next = Tanh(h)
    }"""
)


def custom(domain, name):
    text = f"g (float[4] x) => (float[4] y) {{ y = {domain}.{name}<alpha = 2.0>(x) }}"
    built = model_of(text)
    built.opset_import.append(onnx.helper.make_opsetid(domain, 1))
    return built.SerializeToString()


MODELS = {
    "kernels": custom("com.example", "Scale"),
    "sessions": custom("my.domain", "Sort"),
    "shipping": ENCODER,
}
"""What "model.onnx" is on a page, if not the digits."""


def examples(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", PAGES[page], re.S | re.M)
    return [textwrap.dedent(example) for example in found]


def on_present_devices(text):
    for name in DEVICES:
        try:
            treadle.resolve_device(name)
        except treadle.DeviceError:
            text = re.sub(rf'(?<=["\s]){name}(?=["\s]|$)', "cpu", text, flags=re.I)
    return text


def pages_with(language):
    return sorted(page for page in PAGES if examples(page, language))


def furnish(folder, page):
    folder.mkdir(exist_ok=True)
    (folder / "examples").symlink_to(ROOT / "examples")
    shutil.copy(DIGITS, folder)
    (folder / "model.onnx").write_bytes(MODELS.get(page, DIGITS.read_bytes()))
    (folder / "encoder.onnx").write_bytes(ENCODER)
    (folder / "amplifier.onnx").write_bytes(AMPLIFIER)
    np.savez(folder / "request.npz", input_ids=IDS, attention_mask=np.ones_like(IDS))
    return folder


def small_language_model(folder):
    folder.mkdir(parents=True)
    Checkpoint("llama", vocab_size=5000).save(folder)


def given(page):
    """The names that a page's Python examples take for granted."""
    names = {"treadle": treadle, "np": np, "jnp": jnp, "tnp": jnp, "nn": treadle.nn}
    names |= {"optim": treadle.optim, "image": IMAGE, "images": IMAGE, "x": IMAGE}
    names |= {"ids": IDS, "mask": np.ones_like(IDS), "feeds": {"image": IMAGE}}
    if page == "onnx":
        names["model"] = onnx.load(DIGITS)
    elif page == "stages":
        names["session"] = treadle.InferenceSession(DIGITS)
    elif page == "recurrences":
        names |= {"sos": np.float32([[1, 0, 0, 1, -0.5, 0]]), "blocks": normal(2, 64)}
    elif page == "training":
        names |= {"weights": {"w": jnp.ones((8, 3))}, "model": lambda w, x: x @ w["w"]}
        names |= {"key": treadle.random.key(0), "path": Path("run.safetensors")}
    elif page == "distributed":
        optimizer, weights = treadle.optim.sgd(0.1), jnp.ones(8)
        names |= {"optimizer": optimizer, "weights": weights, "state": optimizer.init(weights)}
        names |= {"loss_of": lambda w, batch: (batch @ w).mean(), "batch": normal(4, 8)}
        names |= {"layer": {"up": normal(8, 6), "down": normal(6, 8), "bias": normal(8)}}
        names |= {"x": normal(4, 8), "y": normal(4, 8)}
    elif page == "llm":
        small_language_model(Path("HuggingFaceTB/SmolLM2-135M-Instruct"))
    return names


@pytest.mark.filterwarnings("ignore:::onnx.backend.*", "ignore:using CPUExecutionProvider")
@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(furnish(tmp_path, page))
    names = given(page) | {"__name__": page}
    ran = 0
    for example in examples(page, "python"):
        code = on_present_devices(example)
        if page == "sessions":
            Path("model.onnx").write_bytes(custom("my.domain", "Roll"))
        compiled = compile(code, f"{page}.md", "exec")
        if ".cuda()" not in code:
            exec(compiled, names)
            ran += 1
    assert ran > 0


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "\ntreadle " in "\n".join(["", *examples(p, "sh")])]
)
def test_commands_run(page, tmp_path):
    furnish(tmp_path, page)
    for line in "".join(examples(page, "sh")).splitlines():
        if line.startswith("treadle "):
            words = shlex.split(on_present_devices(line), comments=True)
            words += ["--seconds", "0.01"] if words[1] == "bench" else []
            done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"


NATIVE_GIVEN = {
    "arrays": "std::vector<float> sound(64); std::span<float> samples(sound); int length = 64;",
    "c": "const float pixels[64] = {0};",
    "cpp": """std::vector<float> pixels(64); const std::int64_t batch = 1;
        float *host_pointer = pixels.data(), *cuda_pointer = nullptr;""",
    "kernels": "const int n = 1000;",
    "memory": """treadle::Session session("digits.onnx"); const std::int64_t batch = 1, size = 0;
        const treadle::Memory image({{1, 8, 8}, treadle::DType::f32, "any"}, "cpu");
        const auto descriptor = image.descriptor(); void *pointer = nullptr, *stream = nullptr;""",
    "serving": """using Clock = std::chrono::steady_clock;
        const auto deadline = Clock::time_point::max();
        treadle::Session session("digits.onnx"); const std::vector<float> pixels(64);
        const auto image = treadle::Tensor::of<float>({1, 8, 8}, pixels);
        const std::vector<treadle::Feed> feeds{{"image", image}};""",
    "sessions": "using namespace treadle;",
    "training": """using namespace treadle; using Weights = Array; using Batch = Array;
        Weights weights = numpy::ones({8}); const Batch batch = numpy::ones({8});
        const auto loss = [](const Weights& w, const Batch& x) { return numpy::mean(w * x); };""",
}
DIGITS_HEADER = """inline std::span<const std::byte> digits() {
  std::ifstream in("digits.onnx");
  static const std::string file(std::istreambuf_iterator<char>(in), {});
  return std::as_bytes(std::span(file));
}"""


def native_program(pages, language, headers):
    """Its `main` runs the pages in turn, each in its own folder."""
    lines, body = [f"#include <{header}>" for header in ["unistd.h", *headers]], ""
    for page in pages:
        body += f'if (chdir("../{page}") != 0) return 1;\n{{ {NATIVE_GIVEN.get(page, "")}\n'
        for example in examples(page, language):
            lines += re.findall(r"^#include.*", example, re.M)
            code = re.sub(r"^#include.*", "", example, flags=re.M)
            body += "{\n" + re.sub(r'^(.*"cuda:0".*)', r"if (0) { \1 }", code, flags=re.M)
        body += "}" * (len(examples(page, language)) + 1)
    return "\n".join(lines) + f"\nint main() {{\n{body}\n}}"


@pytest.mark.parametrize(
    ("language", "compiler", "headers"),
    [
        ("c", [os.environ.get("CC", "cc")], ["stdio.h", "treadle/c_api.h"]),
        (
            "cpp",
            [os.environ.get("CXX", "c++"), "-std=c++20"],
            ["algorithm", "chrono", "fstream", "iostream", "treadle/treadle.h"],
        ),
    ],
    ids=["c", "cpp"],
)
def test_native_examples_run(language, compiler, headers, tmp_path):
    pages = [page for page in pages_with(language) if page != "architecture"]  # It shows our code.
    folders = [furnish(tmp_path / page, page) for page in pages]
    small_language_model(tmp_path / "llm" / "SmolLM2-135M-Instruct")
    (tmp_path / "digits.h").write_text(DIGITS_HEADER)
    source, program = tmp_path / f"examples.{language}", tmp_path / "examples"
    source.write_text(native_program(pages, language, headers))
    libraries = Path(shutil.which("treadle")).parents[1] / "lib"
    flags = [f"-I{ROOT}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltreadle"]
    for command in ([*compiler, source, "-o", program, *flags], [program]):
        done = subprocess.run(command, cwd=folders[0], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    def anchors(text):
        headings = re.findall(r"^#+ (.*)", text, re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page, text in PAGES.items():
        source = ROOT / "README.md" if page == "README" else ROOT / "docs" / f"{page}.md"
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = source.parent / path if path else source
            assert target.exists(), f"{page}.md links to {path}"
            assert not anchor or anchor in anchors(target.read_text()), (
                f"{page}.md: {path}#{anchor}"
            )
