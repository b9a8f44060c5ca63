"""What the worker remembers of each stream. It is only for `status`: clients hold all that decides a result."""

from collections import OrderedDict, deque
from time import monotonic
from typing import Any

import numpy as np

from sim2real_core.worker.requests import Request

MAX_STREAMS = 1024


class Streams:
    def __init__(self, idle_seconds: float) -> None:
        self.idle_seconds = idle_seconds
        self._streams: OrderedDict[tuple[bytes, str], tuple[float, int, int]] = OrderedDict()
        """When each was last served, its last frame and how many it has had, the longest idle first."""
        self._latencies: deque[float] = deque(maxlen=1000)

    def record(self, request: Request) -> None:
        key, now = (request.client, request.header.stream), monotonic()
        served = self._streams.pop(key, (0, 0, 0))[2]
        self._streams[key] = now, request.header.frame, served + 1
        self._latencies.append(1000 * (now - request.arrived))
        self._expire()

    def report(self) -> dict[str, Any]:
        self._expire()
        recent = list(self._streams.items())[-32:]
        latency = np.percentile(self._latencies, [50, 99]).round(2).tolist() if self._latencies else []
        return {
            "stream_count": len(self._streams),
            "streams": [{"name": name, "frame": frame, "frames": count} for (_, name), (_, frame, count) in recent],
            "latency_ms": dict(zip(("median", "p99"), latency, strict=False)),
        }

    def _expire(self) -> None:
        streams, oldest = self._streams, monotonic() - self.idle_seconds
        while len(streams) > MAX_STREAMS or (streams and next(iter(streams.values()))[0] < oldest):
            streams.popitem(last=False)
