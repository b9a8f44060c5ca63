"""The tuned path against the paper's network in plain float32, with frames already on the device."""

import argparse
from unittest.mock import patch

import numpy as np
import torch
from common import race, render, report, size

import sim2real_core
from sim2real_core.devices import pick_device
from sim2real_core.fddb.edit import thumbnail
from sim2real_core.fddb.free import TileNorm
from sim2real_core.fddb.generator import Generator
from sim2real_core.fddb.paper import PaperMethod
from sim2real_core.fddb.recipes import BUILT_IN
from sim2real_core.fddb.translator import FDDBTranslator
from sim2real_core.training.pool import Pool

PAPER = BUILT_IN["paper"]


def plain(generator: Generator) -> Generator:
    """Stock InstanceNorm and the default memory layout, as the authors run it."""
    for module in list(generator.modules()):
        for name, child in module.named_children():
            if isinstance(child, TileNorm):
                setattr(module, name, torch.nn.InstanceNorm2d(0))
                getattr(module, name).forward = torch.nn.functional.instance_norm
    return generator.to(memory_format=torch.contiguous_format)


def inference(device: torch.device, width: int, height: int, compile: bool) -> None:
    x = (torch.from_numpy(render(width, height)).permute(2, 0, 1)[None] / 255).contiguous().to(device)
    baseline = plain(Generator(PAPER.generator)).to(device).eval()

    @torch.no_grad()
    def run_baseline() -> None:
        theta = baseline.edit.predict(thumbnail(x, PAPER.side))
        baseline(x, theta, torch.randn_like(x), x.new_ones(()))

    paper, fitted = (
        FDDBTranslator(Generator(BUILT_IN[name].generator), device, "", compile) for name in ("paper", "aligned")
    )
    webcam = sim2real_core.load("webcam", str(device), compile=compile)
    contestants = {
        "paper's network, plain float32": run_baseline,
        "paper's network, tuned": lambda: paper(x),
        "webcam": lambda: webcam(x),
        "a model of the default recipe": lambda: fitted(x),
    }
    report(f"Inference, {width}×{height}, {device}", race(contestants, *((5, 1) if x.is_cpu else (50, 10))))


def training(device: torch.device) -> None:
    pool = Pool([torch.from_numpy(render(640, 480, number)).permute(2, 0, 1) for number in range(8)], [])
    baseline, tuned = (PaperMethod(PAPER, pool, pool, device) for _ in range(2))
    plain(baseline.generator)
    rng = np.random.default_rng(0)

    def run_baseline() -> None:
        with patch("sim2real_core.devices.fast_dtype", return_value=torch.float32):
            baseline.step(1.0, rng)

    contestants = {"plain float32": run_baseline, "tuned": lambda: tuned.step(1.0, rng)}
    report(f"The paper's free stage, one step, {device}", race(contestants, 1 if device.type == "cpu" else 30))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=size, default=[(640, 480)], metavar="WxH")
    parser.add_argument("--device")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--training", action="store_true", help="also time a training step")
    options = parser.parse_args()
    for width, height in options.sizes:
        inference(pick_device(options.device), width, height, options.compile)
    if options.training:
        training(pick_device(options.device))
