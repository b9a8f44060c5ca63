"""ψ-PD's structured noise for a 1×16×88×160 latent, against the same method written plainly on pytorch_wavelets."""

import argparse
import sys
from functools import partial

import torch
from common import ROOT, race, report

from sim2real_core.devices import GraphReplay, pick_device
from sim2real_core.psipd import structured_noise

sys.path.append(str(ROOT / "tests"))
from noise_oracle import plain_noise  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device")
device = pick_device(parser.parse_args().device)
source, noise = torch.randn(2, 1, 16, 88, 160, device=device)
ramp = torch.linspace(0.5, 1, 160, device=device).expand(1, 1, 88, 160)

for name, cutoff in {"0.5": 0.5, "0.68": 0.68, "map from 0.5 to 1": ramp}.items():
    ours = partial(structured_noise, cutoff=cutoff)
    contestants = {
        "pytorch_wavelets": partial(plain_noise, source, noise, cutoff, 4, True),
        "sim2real": partial(GraphReplay(ours) if device.type == "cuda" else ours, source, noise),
    }
    report(f"Cutoff {name}, {device}", race(contestants, 15, 5))
