"""Gaussian filtering, and the noise that grain is made from."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sim2real_core.controls import MAX_SIDE


def radius(sigma_max: float) -> int:
    return math.ceil(3 * sigma_max)  # Eq. 7: K = 2 * radius + 1


def gaussian(x: Tensor, sigma: Tensor, reach: int) -> Tensor:
    """Separable blur with reflected edges and one σ per image, differentiable in σ."""
    if reach == 0:
        return x
    offsets = torch.arange(-reach, reach + 1, device=x.device)
    taps = torch.softmax(-0.5 * (offsets / sigma.clamp(min=1e-3)[:, None]) ** 2, dim=1)
    count, channels, height, width = x.shape
    x = F.pad(x, (reach,) * 4, mode="reflect")
    if x.is_cpu and not (x.requires_grad or taps.requires_grad):
        # Three channels leave oneDNN's vectors mostly empty: shifted sums are two to three times faster.
        for axis, length in ((2, height), (3, width)):
            total = x.narrow(axis, 0, length) * taps[:, 0, None, None, None]
            for shift in range(1, 2 * reach + 1):
                total.addcmul_(x.narrow(axis, shift, length), taps[:, shift, None, None, None])
            x = total
        return x
    kernel = taps[:, None].expand(count, channels, -1).reshape(count * channels, 1, -1)
    with torch.autocast(x.device.type, enabled=False):  # pixel values need more than bfloat16's eight bits
        x = F.conv2d(x.reshape(1, -1, *x.shape[2:]), kernel[..., None], groups=len(kernel))
        return F.conv2d(x, kernel[:, :, None], groups=len(kernel)).reshape(count, channels, height, width)


def low_pass(x: Tensor, sigma: float) -> Tensor:
    """LP(x; σ)."""
    return gaussian(x, x.new_full((len(x),), sigma), radius(sigma))


class GrainField(nn.Module):
    """Unit Gaussian noise that depends only on a key and a pixel's position, so devices, batches and tiles agree.

    Each row of each channel is a run of one fixed table, starting where a hash of the key and the row says.
    """

    STARTS = 2**19
    PRIME = 2**31 - 1
    table: Tensor

    def __init__(self) -> None:
        super().__init__()
        table = np.random.RandomState(0).standard_normal(self.STARTS + 2 * MAX_SIDE)  # numpy has frozen this stream
        self.register_buffer("table", torch.from_numpy(table).float(), persistent=False)

    def keys(self, frames: Tensor, seeds: Tensor) -> Tensor:
        """One key per frame, from its seed and its content at eight bits. Integer sums are exact on any device."""
        sample = frames[:, :, ::4, ::4].mul(255).round().flatten(1).long()
        weights = torch.arange(sample.shape[1], device=frames.device) % 8191 + 1
        return ((sample * weights).sum(1) + seeds * 1_000_003) % self.PRIME

    def forward(self, keys: Tensor, origin: Tensor, height: int, width: int) -> Tensor:
        """N×3×height×width noise for the window whose corner is at `origin` (row, column)."""
        rows = (origin[0] + torch.arange(height, device=keys.device)) * 3 + torch.arange(3, device=keys.device)[:, None]
        state = (keys[:, None, None] * 48_271 + rows * 1_103_515_245) % self.PRIME
        for _ in range(2):
            state = ((state ^ (state >> 15)) * 1_597_334_677 + 12_345) % self.PRIME
        return self.table.unfold(0, width, 1)[state % self.STARTS + origin[1]]
