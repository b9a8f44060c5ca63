"""A sequence of frames with one look."""

from __future__ import annotations

from typing import Any

import numpy as np

from sim2real_core.wire.client import Client


class Stream:
    """Holds its settings and its first frame's look, and sends them with every frame. So a restart changes nothing.

    Give `look` to share one among cameras or machines. Set it to None to take a new one from the next frame.
    """

    def __init__(self, client: Client, name: str, look: dict[str, float] | None = None, **settings: Any) -> None:
        self.client, self.name, self.look, self.settings = client, name, look, settings
        self.frame = 0

    def __call__(self, image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        result = self.client.translate(
            image, mask=mask, stream=self.name, frame=self.frame, look=self.look or {}, **self.settings
        )
        self.look, self.frame = result.look, self.frame + 1
        return result.data
