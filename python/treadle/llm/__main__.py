"""Streams a language model's completion of a prompt, or chats with it."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Iterator

from treadle._errors import BY_KIND, ArgumentError, Error
from treadle.llm import Model, _hub, _text, load

# As those of the command `treadle`.
_EXITS = list(enumerate(["internal", "argument", "model", "unsupported", "device", "memory"], 1))


def _parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m treadle.llm", description=__doc__)
    add = parser.add_argument
    add("model", help="a Hugging Face folder, a GGUF file, OWNER/NAME or OWNER/NAME/FILE.gguf")
    add("text", nargs="?", metavar="prompt", help="what to complete; - reads standard input")
    add("-p", "--prompt", help="the same. With none, each line of input is a turn of a chat")
    add("--chat", action="store_true", help="answer the prompt as one turn of a chat")
    add("--system", help="the chat's system message")
    add("--tokenizer", help="a tokenizer.json, its folder or OWNER/NAME; by default the model's")
    add("-n", "--max-tokens", type=int, default=1024, help="of each answer (default: 1024)")
    add("-t", "--temperature", type=float, default=0, help="0, the default, is greedy")
    add("--top-k", type=int, default=0, help="draw from so many of the likeliest tokens")
    add("--top-p", type=float, default=1, help="draw from tokens of this much probability")
    add("--seed", type=int)
    add("-d", "--device", help="cpu, cuda, webgpu, oneapi or auto")
    add("--precision", default="f32", help="of products: f32 (the default), bf16 or f16")
    add("--cache-type", help="of keys and values; by default the precision")
    add("--context", type=int, help="the most tokens; by default what the model was made for")
    add("--quantize", metavar="FORMAT", help="round float weights, such as to q8_0")
    arguments = parser.parse_intermixed_args(words)
    if arguments.text is not None:
        if arguments.prompt is not None:
            parser.error("there are two prompts")
        arguments.prompt = arguments.text
    return arguments


def _open(arguments: argparse.Namespace) -> tuple[Model, _text.Text]:
    path = _hub.find(arguments.model, _hub.WEIGHTS + _hub.TEXT)
    # A missing tokenizer is reported before the wait for the model.
    text = _text.from_folder(path) if path.is_dir() and not arguments.tokenizer else None
    if arguments.tokenizer:
        text = _text.from_folder(_hub.find(arguments.tokenizer, _hub.TEXT))
    start = time.perf_counter()
    model = load(
        path,
        arguments.device,
        precision=arguments.precision,
        cache_type=arguments.cache_type,
        context=arguments.context,
        quantize=arguments.quantize,
    )
    seconds = time.perf_counter() - start
    print(f"[{model.architecture} on {model.device}, loaded in {seconds:.1f} s]", file=sys.stderr)
    return model, text or _text.from_gguf(path, model.metadata)


def _timed(tokens: Iterator[int], times: list[float]) -> Iterator[int]:
    for token in tokens:
        times.append(time.perf_counter())
        yield token


def _answer(
    model: Model, text: _text.Text, prompt: list[int], arguments: argparse.Namespace
) -> Iterator[str]:
    """Prints what follows `prompt` as it yields it, and then the speed."""
    reused = model.statistics.reused_tokens
    room = model.context - len(prompt) + 1
    times = [time.perf_counter()]
    tokens = model.generate(
        prompt,
        min(arguments.max_tokens, room),
        temperature=arguments.temperature,
        top_k=arguments.top_k,
        top_p=arguments.top_p,
        seed=arguments.seed,
        stop_tokens=[*model.stop_tokens, *text.stop_tokens()],
    )
    try:
        for piece in text.stream(_timed(tokens, times), prompt):
            print(piece, end="", flush=True)
            yield piece
    finally:
        tokens.close()
        print(flush=True)
    reused = model.statistics.reused_tokens - reused
    limits = {arguments.max_tokens: " (--max-tokens)", room: " (the context is full)"}
    print(_report(len(prompt) - reused, reused, times, limits), file=sys.stderr)


def _report(read: int, reused: int, times: list[float], limits: dict[int, str]) -> str:
    made = len(times) - 1
    prompt = f"prompt: {read} tokens" + (f" after {reused} cached" if reused else "")
    output = f"output: {made} tokens" + limits.get(made, "")
    if made > 0:
        prompt += f", {read / (times[1] - times[0]):.1f} tokens/s"
    if made > 1:
        output += f", {(made - 1) / (times[-1] - times[1]):.1f} tokens/s"
    return f"[{prompt}; {output}]"


def _unicode(line: str) -> str:
    try:
        line.encode()
    except UnicodeError:
        raise ArgumentError("the input is not UTF-8") from None
    return line


def _typed() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield _unicode(line.rstrip("\r\n"))


def _run(arguments: argparse.Namespace) -> None:
    model, text = _open(arguments)
    prompt = sys.stdin.read() if arguments.prompt == "-" else arguments.prompt
    asks_for_chat = arguments.chat or arguments.system is not None
    chats = asks_for_chat or (prompt is None and text.template)
    messages = (
        [{"role": "system", "content": _unicode(arguments.system)}] if arguments.system else []
    )
    for line in _typed() if prompt is None else [_unicode(prompt)]:
        messages.append({"role": "user", "content": line})
        ids = text.encode_chat(messages) if chats else text.encode(line)
        pieces = []
        try:
            for piece in _answer(model, text, ids, arguments):
                pieces.append(piece)
        except KeyboardInterrupt:  # At a terminal, it only ends the answer.
            if prompt is not None or not sys.stdin.isatty():
                raise
        messages.append({"role": "assistant", "content": "".join(pieces)})


def main(words: list[str] | None = None) -> int:
    try:
        _run(_parse(words))
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return next(code for code, kind in _EXITS if isinstance(error, BY_KIND[kind]))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 128 + signal.SIGPIPE
    return 0


if __name__ == "__main__":
    sys.exit(main())
