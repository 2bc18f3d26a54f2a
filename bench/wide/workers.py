"""Runs tasks in many processes, which do their host work side by side and take turns on the GPU."""

import fcntl
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

#: A worker ends if it spends longer than this between two changes of turn.
HOST_SECONDS = 600
GPU_SECONDS = 60


@dataclass(frozen=True)
class Failure:
    cause: str


class Turns:
    """One process's place at the GPU. Benchmarks that one user runs at once share the lock."""

    def __init__(self) -> None:
        self._lock = (Path(tempfile.gettempdir()) / f"tenon-bench-{os.getuid()}.lock").open("a")
        self._cores = sorted(os.sched_getaffinity(0))
        #: How long it has had the GPU to itself.
        self.seconds = 0.0
        self._since: float | None = None

    def take(self) -> None:
        if self._since is None:
            signal.alarm(0)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            signal.alarm(GPU_SECONDS)
            os.sched_setaffinity(0, self._cores)
            self._since = time.monotonic()

    def leave(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        signal.alarm(HOST_SECONDS)
        # The compilers would otherwise leave no core to the process whose turn it is.
        os.sched_setaffinity(0, self._cores[len(self._cores) // 8 :])
        if self._since is not None:
            self.seconds += time.monotonic() - self._since
            self._since = None

    @contextmanager
    def alone(self) -> Iterator[None]:
        self.take()
        try:
            yield
        finally:
            self.leave()

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For work on the GPU that may overlap other such work, but nobody's timing."""
        signal.alarm(0)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        signal.alarm(HOST_SECONDS)
        try:
            yield
        finally:
            self.leave()

    def follow(self, phase: str, done: int, total: int) -> None:
        """As a session's `progress`, it takes the GPU for tuning, and leaves it for compiling."""
        if (phase, done == total) in (("compiling kernels", True), ("tuning", False)):
            self.take()
        elif phase in ("finding kernels", "compiling kernels", "tuning"):
            self.leave()


#: Its last argument is the process's `Turns`.
Task = partial[Any]


def _serve(pipe: Connection) -> None:
    turns = Turns()
    while True:
        task = pipe.recv()
        turns.leave()
        try:
            result = task(turns)
        except Exception as error:
            # A faulty kernel ruins the process's CUDA context, so the next task gets a new one.
            pipe.send(Failure(f"{type(error).__name__}: {error}"))
            return
        turns.leave()
        signal.alarm(0)
        pipe.send(result)


class _Worker:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def result(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            if self.process.exitcode == -signal.SIGALRM:
                return Failure("it seemed to hang, and was stopped")
            return Failure(f"its process ended with status {self.process.exitcode}")

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def run_all(
    tasks: Iterable[tuple[Any, Task]], jobs: int, seconds: float | None = None
) -> Iterator[tuple[Any, Any]]:
    """Gives each task's key with its result or Failure, as they come, for at most `seconds`."""
    waiting = deque(tasks)
    busy: dict[Any, tuple[_Worker, Any]] = {}
    # A process keeps to one function, since PyTorch refuses a cuDNN that Tenon has loaded.
    idle: dict[Callable[..., Any], list[_Worker]] = defaultdict(list)
    end = None if seconds is None else time.monotonic() + seconds
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                key, task = waiting.popleft()
                worker = idle[task.func].pop() if idle[task.func] else _Worker(task.func)
                busy[worker.pipe] = worker, key
                worker.pipe.send(task)
            if end is not None and time.monotonic() >= end:
                print(f"out of time, with {len(waiting) + len(busy)} left", file=sys.stderr)
                return
            for pipe in wait(list(busy), None if end is None else end - time.monotonic()):
                worker, key = busy.pop(pipe)
                if isinstance(result := worker.result(), Failure):
                    worker.stop()
                else:
                    idle[worker.function].append(worker)
                yield key, result
    finally:
        everyone = [*chain(*idle.values()), *(worker for worker, _ in busy.values())]
        for worker in everyone:
            worker.process.kill()
        for worker in everyone:
            worker.stop()
