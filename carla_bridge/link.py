"""Sending a tick's frames to the workers."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from sim2real_core.wire import Client, LocalWorker

MAX_CAMERAS = 64


class _SharedWorker(LocalWorker):
    """One for all of a process's cameras and episodes. It ends when the process does."""

    running: dict[str, _SharedWorker] = {}
    lock = threading.Lock()

    @classmethod
    def of(cls, model: str | Path) -> _SharedWorker:
        with cls.lock:
            worker = cls.running.get(str(model))
            if worker is None or worker.process.poll() is not None:
                worker = cls.running[str(model)] = cls(model=model)
            assert worker.address  # waits for it to start
            return worker

    def close(self) -> None:
        pass


class Link:
    """Holds the look that its cameras share, and sends it with every frame. Use it from one thread at a time.

    `address` is one worker or several. Without one, and without $SIM2REAL_WORKER, a worker is started. `settings` are
    those of `Client.translate`.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        model: str | Path | None = "dashcam",
        keys: str | Path | None = None,
        timeout: float = 15.0,
        look: Mapping[str, float] | None = None,
        **settings: Any,
    ) -> None:
        address = address or os.environ.get("SIM2REAL_WORKER")
        self._addresses = address.split(",") if isinstance(address, str) else list(address or ())
        self._model, self._keys, self.timeout = model, keys or os.environ.get("SIM2REAL_KEYS"), timeout
        settings = {"relight": False, **settings}  # weather and time of day belong to the scenario
        self._settings = settings if not self._addresses else {**settings, "model": model}
        self._given, self.digest = dict(look or {}), ""
        self._clients = self._connect()
        self.reset()

    def _connect(self) -> list[Client]:
        workers: Sequence[str | LocalWorker] = self._addresses or [_SharedWorker.of(self._model or "dashcam")]
        keys = self._keys if self._addresses else None
        return [Client(worker, keys=keys, timeout=self.timeout, max_in_flight=MAX_CAMERAS) for worker in workers]

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def reset(self) -> None:
        """The next frame sets a new look."""
        self.look: dict[str, float] | None = None
        self._clock = -np.inf

    def stream(
        self,
        frames: Mapping[str, np.ndarray],
        number: int,
        clock: float,
        masks: Mapping[str, np.ndarray] | None = None,
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each camera's BGRA frame as it comes back. A `clock` that runs backwards means a new episode."""
        if clock < self._clock:
            self.reset()
        self._clock = clock
        own = self._clients[0].local
        if own and own.process.poll() is not None:
            self.close()
            self._clients = self._connect()

        routes = list(zip(frames, cycle(self._clients)))
        for group in (routes,) if self.look is not None else (routes[:1], routes[1:]):
            look = self._given if self.look is None else self.look
            with ExitStack() as unfinished:
                tickets = []
                for name, client in group:
                    frame: dict[str, Any] = {
                        "stream": name,
                        "frame": number,
                        "look": look,
                        "mask": (masks or {}).get(name),
                    }
                    tickets.append(client.submit(frames[name], bgr=True, copy=False, **frame, **self._settings))
                    unfinished.callback(client.abandon, tickets[-1])
                for (name, client), ticket in zip(group, tickets):
                    result = client.result(ticket)
                    self.look, self.digest = result.look, client.last_model
                    yield name, result.data
