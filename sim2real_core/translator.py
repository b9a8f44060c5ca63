"""The one interface that every front end uses and every model implements."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sim2real_core.controls import Controls, Look
from sim2real_core.errors import Sim2RealError
from sim2real_core.pixels import Pixels

Picture = TypeVar("Picture", np.ndarray, Image.Image, Tensor)


class Translator(ABC):
    """Turns renders into photos of the same size, type and alpha. Safe to share between threads."""

    def __init__(self, device: torch.device, digest: str) -> None:
        self.device = device
        self.digest = digest
        """SHA-256 of the model file."""
        self._lock = threading.Lock()

    def __call__(
        self,
        image: Picture,
        *,
        strength: float = 1.0,
        seed: int = 0,
        edit_only: bool = False,
        look: Mapping[str, float] | None = None,
        mask: np.ndarray | Tensor | None = None,
    ) -> Picture:
        """Translate a PIL image, a numpy array (H×W, H×W×C, N×H×W×C) or a tensor (C×H×W, N×C×H×W).

        Values are uint8, uint16, or floats from 0 to 1. `mask` (H×W or N×H×W, bool or as the image) says how far
        each pixel is translated; where it is 0 the input comes back exactly. See `Controls` for the rest.
        """
        return self.translate(image, Controls(strength, seed, edit_only, look or {}), mask)

    def translate(
        self, image: Picture, controls: Controls | Sequence[Controls], mask: np.ndarray | Tensor | None = None
    ) -> Picture:
        """As calling the translator, but each frame of a batch may have controls of its own."""
        pixels = Pixels(image)
        each = [controls] * len(pixels) if isinstance(controls, Controls) else list(controls)
        if len(each) != len(pixels):
            raise Sim2RealError(f"{len(each)} sets of controls for {len(pixels)} frames")
        for item in each:
            self.check(item)
        with self._lock, torch.no_grad():
            source = pixels.colour(self.device)
            weight = pixels.weights([item.strength for item in each], mask, self.device)
            result = self._translate(source, each)
            return pixels.rebuild(result if weight is None else torch.lerp(source, result, weight, out=result))

    def look(self, image: Picture) -> Look:
        """The look that the model would choose for one frame. Pass it back to hold a sequence steady."""
        pixels = Pixels(image)
        if len(pixels) != 1:
            raise Sim2RealError(f"a look comes from one frame, not {len(pixels)}")
        with self._lock, torch.no_grad():
            return self._look(pixels.colour(self.device))

    def complete(self, image: Picture, controls: Controls) -> Controls:
        """`controls`, with what their look leaves open chosen from `image`."""
        if self.look_limits.keys() <= controls.look.keys():
            return controls
        return replace(controls, look={**self.look(image), **controls.look})

    def check(self, controls: Controls) -> None:
        """Refuse a look that this model cannot apply."""
        limits = self.look_limits
        for name, value in controls.look.items():
            if name not in limits:
                raise Sim2RealError(f"unknown parameter {name!r}; this model has {', '.join(limits)}")
            low, high = limits[name]
            if not low - 1e-6 <= value <= high + 1e-6:
                raise Sim2RealError(f"{name} must be between {low:g} and {high:g}, not {value:g}")

    @property
    @abstractmethod
    def look_limits(self) -> Mapping[str, tuple[float, float]]:
        """The names in a look, each with the lowest and highest value that a caller may set."""

    @abstractmethod
    def _look(self, frame: Tensor) -> Look:
        """The look for a 1×3×H×W frame."""

    @abstractmethod
    def _translate(self, frames: Tensor, controls: Sequence[Controls]) -> Tensor:
        """N×3×H×W float32 in [0, 1] to a new tensor of that kind, at full strength. Must not change `frames`."""
