"""llm_run.py MODEL PROMPT NEW: does what llama-bench does, and prints the seconds as it does."""

import json
import random
import sys
import time

import treadle.llm


def main() -> None:
    prompt_length, count = int(sys.argv[2]), int(sys.argv[3])
    model = treadle.llm.load(sys.argv[1], "cpu")
    prompt = random.choices(range(model.vocabulary), k=prompt_length)
    times = []
    for tokens, new in ((prompt, 1), (prompt[-1:], count)):
        start = time.perf_counter_ns()
        if len(list(model.generate(tokens, new, stop_tokens=[]))) != new:
            raise SystemExit("the generation ended early")
        times.append({"avg_ns": time.perf_counter_ns() - start})
    print(json.dumps(times))


if __name__ == "__main__":
    main()
