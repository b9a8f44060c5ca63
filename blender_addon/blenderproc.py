"""The BlenderProc call: `translate_colors(data)`, between `render()` and the writers."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any

import numpy as np

from sim2real_core.wire import Client, LocalWorker, Stream, WorkerDead


@lru_cache(maxsize=None)  # noqa: UP033
def _client(address: str | None, keys: str | None, python: str | None) -> Client:
    return Client(address or LocalWorker(python), keys=keys)


def translate_colors(
    data: dict[str, Any],
    model: str | os.PathLike[str] = "webcam",
    *,
    address: str | None = None,
    keys: str | None = None,
    python: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Replace `data["colors"]` with translated frames of the same shape and type, and return `data`.

    The two views of a stereo pair share a look. `settings` are `strength`, `seed`, `edit_only` and `look`.
    Without an `address`, the first call starts a worker by `python`, and later calls reuse it.
    """
    client = _client(address or os.environ.get("SIM2REAL_WORKER"), keys or os.environ.get("SIM2REAL_KEYS"), python)

    def twin(frame: np.ndarray) -> np.ndarray:
        stream = Stream(client, "blenderproc", model=model, **settings)
        return np.stack([stream(view) for view in frame]) if np.ndim(frame) == 4 else stream(frame)

    try:
        data["colors"] = [twin(frame) for frame in data["colors"]]
    except WorkerDead:
        _client.cache_clear()
        raise
    return data
