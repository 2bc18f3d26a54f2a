"""Times generating text, token by token, with the decoders of decoder_models.py.

usage: generation.py [--device cpu] [--profile] [--fed-back] [SIZE:FORM:BATCH ...]

A token's time is the wall-clock median over contexts of 512 to 639 tokens, with picking the next
token and bringing it to the host. On a GPU that needs PyTorch. The models are written and built in
parallel, and then take turns on the device. The figure for GPU memory counts every process on the
card, so it is right only for a single row.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tenon
from decoder_models import CAPACITY, HEAD, SIZES, Writer

PROMPT, TOKENS = 512, 128
ROWS = ["135m:plain:1", "1b:plain:1", "1b:fused:1", "1b:int4:1", "1b:fused:16"]
STATE = {"past_key_values.*": "present.*"}


class Generator:
    """Feeds each token to the next run, and the caches too if the session does not keep them."""

    def __init__(self, engine: tenon.Engine, device: str, batch: int, words: int) -> None:
        self.session, self.batch = engine.session(device), batch
        self.has_positions = any(port.name == "position_ids" for port in engine.inputs)
        self.caches = [port for port in engine.inputs if port.name.startswith("past")]
        self.prompt: Any = np.random.default_rng(0).integers(0, words, (batch, PROMPT))
        self.view: Callable[[Any], Any] = np.asarray
        if device != "cpu":
            import torch

            self.prompt, self.view = torch.from_numpy(self.prompt).to(device), torch.from_dlpack
        self.start()

    def start(self) -> None:
        self.session.reset_state()
        self.length = 0
        self.feed: dict[str, Any] = {
            port.name: np.zeros((self.batch, port.shape[1], 0, HEAD), port.dtype)
            for port in self.caches
        }
        self.prepare(self.prompt)

    def prepare(self, ids: Any) -> None:
        past, self.length = self.length, self.length + ids.shape[1]
        self.feed["input_ids"] = ids
        self.feed["attention_mask"] = np.ones((self.batch, self.length), np.int64)
        if self.has_positions:
            self.feed["position_ids"] = np.tile(np.arange(past, self.length), (self.batch, 1))

    def step(self) -> float:
        """Returns the milliseconds that it took."""
        start = time.perf_counter()
        outputs = self.session.run(self.feed)
        for port in self.caches:
            self.feed[port.name] = outputs[port.name.replace("past_key_values", "present")]
        ids = self.view(outputs["logits"])[:, -1:].argmax(-1)
        ids.tolist()
        self.prepare(ids)
        return (time.perf_counter() - start) * 1e3


def print_profile(steps: list[tenon.Step]) -> None:
    """Steps that are alike share a line."""
    alike: dict[tuple[str, str, str], list[float]] = {}
    for step in steps:
        if not step.on_host:
            key = (step.kernel, step.result, step.operations)
            alike.setdefault(key, []).append(step.milliseconds * 1e3)
    for (kernel, result, operations), times in alike.items():
        median = statistics.median(times)
        print(f"  {len(times):3} x {median:7.1f} us  {kernel:28} {result:26} {operations[:70]}")


def free_gpu_bytes(device: str) -> int:
    if device == "cpu":
        return 0
    import torch

    return int(torch.cuda.mem_get_info(torch.device(device).index)[0])


def measure(row: str, engine: tenon.Engine, options: argparse.Namespace) -> None:
    size, form, batch = row.split(":")
    start, free = time.perf_counter(), free_gpu_bytes(options.device)
    generator = Generator(engine, options.device, int(batch), SIZES[size].words)
    generator.step()
    generator.step()
    first = time.perf_counter() - start
    generator.start()
    prompt = statistics.median(generator.session.benchmark(generator.feed, 3))
    generator.step()
    token = statistics.median(generator.step() for _ in range(TOKENS))
    kernels = statistics.median(generator.session.benchmark(generator.feed, 20))
    taken = (free - free_gpu_bytes(options.device)) / 1e9
    read = SIZES[size].bytes_read(form, int(batch), PROMPT + TOKENS // 2)
    print(
        f"{row:13} {'state' if engine.state else 'fed back':8}  token {token:.3f} ms "
        f"({read / token / 1e6:.0f} GB/s), its kernels {kernels:.3f} ms, "
        f"the prompt's {prompt:.2f} ms, first tokens after {first:.1f} s, {taken:.2f} GB of GPU",
        flush=True,
    )
    if options.profile:
        print_profile(generator.session.profile(generator.feed))


def work(row: str, options: argparse.Namespace, turn: Any) -> None:
    size, form, _ = row.split(":")
    state: dict[str, Any] = {} if options.fed_back else {"state": STATE, "capacity": CAPACITY}
    with tempfile.TemporaryDirectory() as folder:
        Writer(SIZES[size], form).save(Path(folder, "model.onnx"))
        engine = tenon.build(Path(folder, "model.onnx"), "fp16", **state)
    if options.device != "cpu":
        import torch

        torch.zeros(1, device=options.device).argmax().item()
    with turn:
        measure(row, engine, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="SIZE:FORM:BATCH")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--fed-back", action="store_true", help="pass the caches in and out")
    parser.add_argument("--profile", action="store_true", help="also time each step of a token")
    options = parser.parse_args()
    turn = multiprocessing.Lock()
    workers = [
        multiprocessing.Process(target=work, args=(row, options, turn)) for row in options.rows
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
