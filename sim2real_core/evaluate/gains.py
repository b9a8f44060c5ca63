"""Training gain (train on renders, test on photos) and reading gain (train on photos, test on renders)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from skimage.exposure import match_histograms
from torch import Tensor
from torchvision.transforms.v2 import ColorJitter
from tqdm import tqdm

from sim2real_core.evaluate.findings import MODEL, Findings, NotRun, Score
from sim2real_core.evaluate.frames import Frames, evenly
from sim2real_core.evaluate.segmenter import Numbering, Segmenter, score, train
from sim2real_core.training.pool import Pool

FEW, MIN_TEST_FRAMES, MAX_READ = 5, 4, 200
RAW, TRANSLATED, REAL = "raw renders", "translated renders", "real labels"


@dataclass(frozen=True)
class Trial:
    encoder: str
    steps: int
    seeds: int
    baselines: bool
    ignore: Sequence[int]
    device: torch.device


def _jitter(batch: Tensor) -> Tensor:
    return torch.stack([ColorJitter(0.4, 0.4, 0.4, 0.03)(image) for image in batch])


def _matched(renders: Sequence[Tensor], photos: Sequence[Tensor]) -> list[Tensor]:
    picks = np.random.default_rng(0).integers(len(photos), size=len(renders))
    pairs = ((render.numpy(), photos[pick].numpy()) for render, pick in zip(renders, picks, strict=True))
    return [torch.from_numpy(match_histograms(*pair, channel_axis=0)) for pair in pairs]


def _score(runs: list[Tensor], values: Tensor, ignore: Sequence[int]) -> Score:
    ious = 100 * torch.stack(runs)
    counted = ~ious[0].isnan() & ~torch.isin(values, torch.tensor(ignore, dtype=values.dtype))
    if not counted.any():
        raise NotRun("no class is left to score")
    seeds = ious[:, counted].mean(1)
    classes = dict(zip(values[counted].tolist(), ious[:, counted].mean(0).tolist(), strict=True))
    spread = seeds.std().item() if len(seeds) > 1 else 0.0
    return Score(seeds=seeds.tolist(), mean=seeds.mean().item(), spread=spread, classes=classes)


def measure(found: Findings, raw: Frames, translated: Frames, real: Frames, test: Frames | None, trial: Trial) -> None:
    about = f"mIoU of a segmenter on {trial.encoder}, {trial.steps} steps, {trial.seeds} seeds"
    with found.measuring(MODEL, about, **{"Training gain": "higher", "Reading gain": "higher"}) as (training, reading):
        if test is None:
            raise NotRun("it needs a few labelled real frames, as --real-test")
        if not raw.labels:
            raise NotRun("the renders have no labels")
        test, teachers = test.labelled(), real.labelled()
        if len(test) < MIN_TEST_FRAMES:
            raise NotRun(f"it needs {MIN_TEST_FRAMES} labelled frames in --real-test, and found {len(test)}")
        numbering = Numbering(raw.labels)
        if len(np.intersect1d(numbering.values, Numbering(test.labels or []).values)) < 2:
            raise NotRun("the labels of the renders and of --real-test do not use the same class numbers")

        def pool(frames: Frames) -> Pool:
            return Pool(frames.images, [numbering(label) for label in frames.labels or ()])

        renders, photos = pool(raw), pool(test)
        twins = Pool(translated.images, renders.labels)
        plans = {RAW: [renders], TRANSLATED: [twins]}
        if trial.baselines:
            plans["renders with colour jitter"] = [renders]
            plans["histogram-matched renders"] = [Pool(_matched(raw.images, real.images), renders.labels)]
            if len(teachers):
                few = teachers.part(evenly(range(len(teachers)), FEW))
                plans[f"renders and {len(few)} real labels"] = [renders, pool(few)]
        # Without labels for --real, the test frames teach the reader, which is then tested on renders alone.
        plans[REAL] = [pool(teachers) if len(teachers) else photos]

        trained: dict[str, list[Tensor]] = defaultdict(list)
        read: dict[str, list[Tensor]] = defaultdict(list)
        jobs = [(name, seed) for name in plans for seed in range(trial.seeds)]
        for name, seed in tqdm(jobs, "Training segmenters", leave=False, disable=None):
            torch.manual_seed(seed)
            network = Segmenter(trial.encoder, len(numbering.values))
            network.to(trial.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            train(network, plans[name], trial.steps, np.random.default_rng(seed), _jitter if "jitter" in name else None)
            if name != REAL or len(teachers):
                trained[name].append(score(network, photos))
            for title, frames in {RAW: renders, TRANSLATED: twins}.items() if name == REAL else ():
                read[title].append(
                    score(network, Pool(evenly(frames.images, MAX_READ), evenly(frames.labels, MAX_READ)))
                )

        for metric, runs, scores in ((training, trained, found.training_gain), (reading, read, found.reading_gain)):
            scores.update({name: _score(ious, numbering.values, trial.ignore) for name, ious in runs.items()})
            metric.raw, metric.translated = scores[RAW].mean, scores[TRANSLATED].mean
