"""What tracing distilgpt2 costs in time and memory. The model is downloaded on first use."""

import resource
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import transformers

import labkit as lk
from benchmarks.measure import Row, best

MODEL = "distilbert/distilgpt2"
TEXT = "A half-precision product overflows long before its operands look large. " * 12
TOKENS = 128


def traced(work: Callable[[], object]) -> None:
    with lk.trace() as trace:
        work()
    assert trace.events.empty, trace


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def rows() -> Iterator[Row]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).train()
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def backward(length: int = TOKENS) -> None:
        model.zero_grad()
        model(tokens[:, :length], labels=tokens[:, :length]).loss.backward()

    def step() -> None:
        backward()
        optimizer.step()

    works = {
        f"forward, {TOKENS} tokens": torch.no_grad()(partial(model, tokens[:, :TOKENS])),
        "forward and backward": backward,
        "a step with AdamW": step,
        "generating 16 tokens": partial(model.generate, tokens[:, :8], max_new_tokens=16),
    }
    for name, work in works.items():
        ours, theirs = best(partial(traced, work), 2), best(work, 2)
        yield Row(f"trace distilgpt2: {name}", ours, "untraced", theirs, target="3")

    optimizer.state.clear()
    sizes = []
    with lk.trace():
        for _ in range(40):
            backward(8)
            sizes.append(resident_bytes())
    yield Row("trace distilgpt2: memory after 40 steps", sizes[-1], "after 4", sizes[3], "B", "1")
