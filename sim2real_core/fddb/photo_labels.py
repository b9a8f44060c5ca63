"""Predicting which of the renders' classes each pixel of the photos shows.

A small head on frozen DINOv2 features learns from the renders, then from its own surest answers on the photos.
"""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor, nn
from tqdm import tqdm

from sim2real_core.data.labels import VOID
from sim2real_core.devices import mixed_precision
from sim2real_core.training.method import descend
from sim2real_core.training.pool import Pool, to_batch

PATCHES_PER_IMAGE = 1600
MAX_IMAGES = 200
COLOUR_EMPHASIS = 5.0
"""Three colour values would otherwise drown among hundreds of features."""
BACKDROP_DROPPED = 0.1
"""Most of the largest class is kept. Without its clutter as counter-examples, small classes spread at every round."""

BACKDROP_ODDS = 0.5
"""Self-training shrinks objects. Halving the backdrop's probability puts outlines back about where they are."""
_TOUCHING = np.ones((3, 3))

Encoder = Callable[[Tensor], Tensor]
"""1×3×H×W in [0, 1] to C×h×w features whose last three channels are colour."""


def dino_encoder(model: nn.Module, device: torch.device) -> Encoder:
    """Wrap a transformers backbone: its last layer tells what a patch is, and an earlier one how it looks."""
    model.to(device).eval()
    patch: int = model.config.patch_size  # type: ignore[assignment, union-attr]

    @torch.no_grad()
    def encode(image: Tensor) -> Tensor:
        scale = min(math.sqrt(PATCHES_PER_IMAGE / image[0, 0].numel()), 1.5 / patch)
        rows, columns = (max(1, round(side * scale)) for side in image.shape[2:])
        image = F.interpolate(image, (rows * patch, columns * patch), mode="bilinear", antialias=True)
        with mixed_precision(device):
            maps = model((image - 0.45) / 0.225).feature_maps
        return torch.cat([*maps, F.avg_pool2d(image, patch)], dim=1)[0].half()

    return encode


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """N×H×W classes as N×K×H×W masks. Void is in none."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)[:, None, None]).float()


def _rows(maps: list[Tensor]) -> Tensor:
    return torch.cat([features.flatten(1).T for features in maps])


def _standardised(maps: list[Tensor]) -> Tensor:
    """One row per patch. Each domain is scaled by its own statistics, which removes much of the gap."""
    rows = _rows(maps)
    deviation, mean = torch.std_mean(rows[:: max(1, len(rows) // 20_000)].float(), dim=0, correction=0)
    deviation[-3:] /= COLOUR_EMPHASIS
    return rows.sub_(mean.half()).div_(deviation.clamp(min=1e-3).half())


def _fit(sets: list[tuple[Tensor, Tensor]], steps: int) -> nn.Module:
    """A head trained on (features, class shares) pairs. Rare classes are drawn more often than they occur."""
    width, classes = sets[0][0].shape[1], sets[0][1].shape[1]
    head = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, classes)).to(
        sets[0][0].device
    )
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05, fused=True)
    draws = [torch.multinomial(t @ (t.sum(0) + 1).rsqrt() + 1e-12, steps * 256, True).view(steps, -1) for _, t in sets]
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        features, targets = (
            torch.cat([pair[i][draw[step]] for pair, draw in zip(sets, draws, strict=True)]) for i in (0, 1)
        )
        descend(optimizer, F.cross_entropy(head(features.float()), targets))
    return head.eval()


def _usual_counts(truth: list[Tensor]) -> list[int]:
    """In how many separate pieces a render shows each class, when it shows it at all."""
    counts = np.array(
        [[ndimage.label(mask, _TOUCHING)[1] for mask in (shares > 0.25).cpu().numpy()] for shares in truth]
    )
    return [int(np.quantile(seen[seen > 0], 0.75)) if seen.any() else 0 for seen in counts.T]


def _without_doubles(shares: Tensor, counts: list[int], backdrop: int) -> Tensor:
    """Where a photo has more pieces of a class than renders do, the weakest are look-alikes, and join the backdrop."""
    result, winners = shares.clone(), shares.max(0).indices.cpu().numpy()
    for value, count in enumerate(counts):
        pieces, found = ndimage.label(winners == value, _TOUCHING)
        if value != backdrop and found > count:
            weights = ndimage.sum_labels((shares[value] ** 4).cpu().numpy(), pieces, range(1, found + 1))
            doubles = torch.from_numpy(np.isin(pieces, 1 + np.argsort(-weights)[count:])).to(shares.device)
            result[backdrop] += result[value] * doubles
            result[value] *= ~doubles
    return result


def _surest(shares: list[Tensor], backdrop: int) -> Callable[[Tensor], Tensor]:
    """A function from K×H×W probabilities to labels, with the less sure half of each class left void."""
    confidence, winner = _rows(shares).max(1)
    floors = torch.ones(len(shares[0]), device=winner.device)
    for value in winner.unique():
        floors[value] = confidence[winner == value].quantile(BACKDROP_DROPPED if value == backdrop else 0.5)

    def label(probabilities: Tensor) -> Tensor:
        confidence, winner = probabilities.max(0)
        return winner.where(confidence >= floors[winner], VOID)

    return label


def label_photos(
    renders: Pool, photos: Pool, encode: Encoder, rounds: int, seconds: float, device: torch.device
) -> list[Tensor]:
    """Labels for as many of the first photos as can be encoded in about `seconds`."""
    deadline, classes = time.monotonic() + seconds, renders.classes
    render_maps: list[Tensor] = []
    photo_maps: list[Tensor] = []
    for index in tqdm(
        range(min(MAX_IMAGES, max(len(renders.images), len(photos.images)))), "Labelling photos", leave=False
    ):
        for pool, maps in ((renders, render_maps), (photos, photo_maps)):
            if index < len(pool.images):
                maps.append(encode(to_batch([pool.images[index]], device)))
        if time.monotonic() > deadline:
            break

    truth = [
        F.interpolate(one_hot(label[None], classes), features.shape[1:], mode="area")[0].to(device)
        for label, features in zip(renders.labels, render_maps, strict=False)
    ]
    known, unknown = (_standardised(render_maps), _rows(truth)), _standardised(photo_maps)
    grids = [features.shape[1:] for features in photo_maps]
    del render_maps, photo_maps
    sets, steps = [known], min(800, 40 + 5 * len(truth))
    shares = [torch.zeros(classes, *grid, device=device) for grid in grids]
    counts, backdrop = _usual_counts(truth), int(known[1].sum(0).argmax())
    for done in range(rounds):
        head = _fit(sets, steps)
        with torch.no_grad():
            for share, rows in zip(shares, unknown.split([grid.numel() for grid in grids]), strict=True):
                # The mean of all rounds, so that one round's mistakes are not simply learned by the next.
                share.lerp_(head(rows.float()).softmax(1).T.reshape_as(share), 1 / (done + 1))
        single = [_without_doubles(p, counts, backdrop) for p in shares]
        smooth = [(p + F.avg_pool2d(p, 3, 1, 1, count_include_pad=False)) / 2 for p in single]
        guesses = map(_surest(smooth, backdrop), smooth)
        sets = [known, (unknown, _rows([one_hot(guess[None], classes)[0] for guess in guesses]))]

    odds = torch.ones(classes, 1, 1, device=device)
    odds[backdrop] = BACKDROP_ODDS
    return [
        F.interpolate((p * odds)[None], image.shape[1:], mode="bilinear")[0].max(0).indices.to("cpu", torch.int8)
        for p, image in zip(single, photos.images, strict=False)
    ]
