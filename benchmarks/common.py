"""Timing and inputs for the benchmarks."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import torch
import zmq
from PIL import Image

from sim2real_core.allocator import reuse_freed_memory

reuse_freed_memory()  # as in the commands, for baselines too

ROOT = Path(__file__).parents[1]


def render(width: int, height: int, number: int = 0) -> np.ndarray:
    """One of the demo's renders, at any size."""
    with Image.open(ROOT / f"sim2real_core/demo/rgb/{number % 3}.jpg") as image:
        return np.roll(np.array(image.resize((width, height), Image.Resampling.BICUBIC)), number, axis=1)


def race(contestants: dict[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> dict[str, float]:
    """Median milliseconds of each. They take turns, so that a change in the machine's load meets all alike."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(warm_up + rounds):
        for name, run in contestants.items():
            start = time.perf_counter()
            run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values[warm_up:]) for name, values in times.items()}


def report(title: str, times: dict[str, float]) -> None:
    """The first is the baseline."""
    print(title)
    baseline = next(iter(times.values()))
    for name, value in times.items():
        print(f"  {name:<34}{value:10.2f} ms {baseline / value:7.2f}x", flush=True)


def size(text: str) -> tuple[int, int]:
    width, height = text.split("x")
    return int(width), int(height)


ECHO = """
import zmq
socket = zmq.Context().socket(zmq.ROUTER)
print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
while True:
    socket.send_multipart(socket.recv_multipart(copy=False), copy=False)
"""


@contextmanager
def server(*arguments: object) -> Iterator[tuple[int, subprocess.Popen]]:
    """Python with these arguments, and the port that its first line names."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r"(\d+)( with|$)", process.stdout.readline())[1]), process
        finally:
            process.kill()


def worker(model: str, port: int | str = "*") -> AbstractContextManager[tuple[int, subprocess.Popen]]:
    return server("-m", "sim2real_core", "serve", "--model", model, "--bind", f"127.0.0.1:{port}")


@contextmanager
def bare_echo() -> Iterator[Callable[[list[np.ndarray]], object]]:
    """A function that sends frames to another process and gets them back, with pyzmq alone and no copies."""
    with server("-c", ECHO) as (port, _), zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.connect(f"tcp://127.0.0.1:{port}")
        yield lambda frames: ([socket.send(x, copy=False) for x in frames], [socket.recv(copy=False) for _ in frames])
