"""The command `python -m treadle.llm`, and the tokenizers of GGUF files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
from decoders import Checkpoint, assert_greedy
from treadle.llm._text import from_gguf

tokenizers = pytest.importorskip("tokenizers")

QWEN3 = Checkpoint("qwen3")
PROSE = (Path(__file__).parents[2] / "LICENSE").read_text()
SAMPLE = PROSE[:3000] + "I'LL  pay 1234567 €,\r\n\n\t你好🍎 </s>so<think> it's"


@pytest.fixture
def worded(tmp_path):
    """A model whose token `i` is the word "wi"."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(1100)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(QWEN3.save(tmp_path) / "tokenizer.json"))
    return tmp_path


def command(folder, *words, typed="", template=None):
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    line = [sys.executable, "-m", "treadle.llm", folder, "-n", "4", *words]
    return subprocess.run(line, input=typed, text=True, capture_output=True, check=False)


def ids_of(line):
    return [int(word[1:]) for word in line.split()]


def test_the_command_completes_a_prompt(worded):
    done = command(worded, "w5 w6 w7", "--context", "5")
    assert_greedy(QWEN3, [5, 6, 7], ids_of(done.stdout))
    assert "output: 3 tokens (the context is full)" in done.stderr and "tokens/s" in done.stderr


def test_the_command_chats(worded):
    template = "{% for m in messages %}w9 {{ m.content }} {% endfor %}w9"
    done = command(worded, typed="w5 w6\nw7\n", template=template)
    first, second = map(ids_of, done.stdout.splitlines())
    assert_greedy(QWEN3, [9, 5, 6, 9, *first, 9, 7, 9], second)
    assert "after 7 cached" in done.stderr


def test_a_template_runs_in_a_sandbox(worded):
    done = command(worded, "--chat", "w5", template="{{ messages.__class__.__mro__ }}")
    assert done.returncode != 0
    assert "chat template failed" in done.stderr and "unsafe" in done.stderr


def trained_metadata(kind):
    """What a GGUF file says of a tokenizer that has learnt some prose, with merges across words."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    marked = ["<unk>", "<s>", "</s>", "<think>"]
    if kind == "pieces":
        marked += [f"<0x{byte:02X}>" for byte in range(256)]
        tokenizer.pre_tokenizer, alphabet = tokenizers.pre_tokenizers.Metaspace(), []
    else:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(use_regex=False)
        alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500, special_tokens=marked, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*PROSE.splitlines(), *["1234567"] * 50], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    own = {
        "model": "llama" if kind == "pieces" else "gpt2",
        "pre": "default" if kind == "pieces" else kind,
        "tokens": tokens,
        "token_type": [2, 3, 3, 4] + [6] * (len(marked) - 4) + [1] * (len(tokens) - len(marked)),
        "scores": [-float(i) for i in range(len(tokens))],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in own.items()}


KINDS = ["pieces", "gpt-2", "smollm", "llama-bpe", "qwen2", "deepseek-r1-qwen"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_gguf_tokenizer_streams_the_text_back(kind, tmp_path):
    text = from_gguf(tmp_path / "model.gguf", trained_metadata(kind))
    line = SAMPLE.replace("</s>", "").replace("<think>", "")
    assert "".join(text.stream(text.encode(line), [])) == line
    assert text.stop_tokens() == [2]
    bytes_ = list(range(4, 260, 3))  # They are not UTF-8.
    assert "".join(text.stream(bytes_, [])).endswith(text.tokenizer.decode(bytes_)[-3:])


@pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="llama.cpp is not on PATH")
@pytest.mark.parametrize("kind", KINDS)
def test_a_gguf_tokenizer_agrees_with_llama_cpp(kind, tmp_path):
    gguf = pytest.importorskip("gguf")
    path, metadata = tmp_path / "model.gguf", trained_metadata(kind)
    writer = gguf.GGUFWriter(path, "llama")
    add = {str: writer.add_string, int: writer.add_uint32, list: writer.add_array}
    for key, value in metadata.items():
        add[type(value)](key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    line = ["llama-tokenize", "-m", path, "--ids", "--stdin", "--no-escape", "--log-disable"]
    expected = subprocess.run(line, input=SAMPLE.encode(), capture_output=True, check=True).stdout
    assert from_gguf(path, metadata).encode(SAMPLE) == json.loads(expected)


def test_an_unknown_gguf_tokenizer_must_be_named(tmp_path):
    with pytest.raises(treadle.ModelError, match=r"tokenizer\.json.* is missing.*--tokenizer"):
        from_gguf(tmp_path / "model.gguf", {"tokenizer.ggml.model": "bert"})
