"""Which wavelet packets of a level take the source's phase (Eq. 6).

A band that straddles the cutoff is halved, up to four times. The lower half is a linear filter L of the band and the
upper is 1 − L. These commute, so a packet's signal depends only on how many lower and upper halves led to it: the 31
packets of a level share 15 signals. Each signal is computed once, and weighted by how many of its packets are injected.
"""

from functools import cache, lru_cache

import torch
from torch import Tensor

SPLITS = 4
Signal = tuple[int, int]
"""How many splits led to it, and how many of those took the upper half."""

SIGNALS: list[Signal] = [(splits, upper) for splits in range(SPLITS + 1) for upper in range(splits + 1)]
_PACKETS = [(splits, index) for splits in range(SPLITS + 1) for index in range(2**splits)]


@cache
def _tables(level: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each packet's band edges and its parent's, and the signal that it belongs to."""
    edges = []
    for splits, index in _PACKETS:
        own, parent = (1 + torch.tensor([i, i + 1]) / 2**s for s, i in ((splits, index), (splits - 1, index // 2)))
        edges.append(torch.cat([own, parent if splits else torch.tensor([-torch.inf, torch.inf])]) / 2**level)
    member = [[signal == (splits, index.bit_count()) for splits, index in _PACKETS] for signal in SIGNALS]
    return torch.stack(edges).T[..., None].to(device), torch.tensor(member, dtype=torch.float32, device=device)


def weights(cutoff: Tensor, level: int) -> Tensor:
    """For N×h×w cutoffs, N×15×h×w counts. Level 1 spans the upper half of the spectrum. No item affects another."""
    (bottom, top, parent_bottom, parent_top), member = _tables(level, cutoff.device)
    values = cutoff.flatten(1)[:, None]
    least, most = values.amin(2, keepdim=True), values.amax(2, keepdim=True)
    reached = (parent_top > least) & (parent_bottom < most)
    leaves = len(_PACKETS) - 2**SPLITS
    whole = member[:, :leaves] @ (reached & (top <= least))[:, :leaves].float()
    by_place = member[:, leaves:] @ (reached[:, leaves:] & (values >= (bottom + top)[leaves:] / 2)).float()
    return (whole + by_place).view(len(cutoff), len(SIGNALS), *cutoff.shape[1:])


@lru_cache(maxsize=1024)
def scalar_weights(cutoff: float, level: int) -> dict[Signal, float]:
    """The counts that are not zero. Knowing them on the host saves computing the other signals."""
    counts = weights(torch.full((1, 1, 1), cutoff), level).flatten().tolist()
    return {signal: count for signal, count in zip(SIGNALS, counts, strict=True) if count}
