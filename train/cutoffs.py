"""The paper's cutoff sweep: translates with one ψ-PD model at each cutoff, and evaluates the result.

python train/cutoffs.py --model dashcam --sim renders --real photos --out sweep [options of `sim2real evaluate`]
"""

import argparse
import sys
from pathlib import Path

from sim2real_core.cli import main

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
for name in ("--model", "--sim", "--real"):
    parser.add_argument(name, required=True)
parser.add_argument("--out", type=Path, required=True, help="the folder for the frames and reports")
parser.add_argument("--cutoffs", nargs="+", default=["0.25", "0.5", "0.75", "1"])
options, rest = parser.parse_known_args()

for cutoff in options.cutoffs:
    frames, report = (str(options.out / f"{kind}-{cutoff}") for kind in ("frames", "report"))
    folders = ["--sim", options.sim, "--translated", frames, "--real", options.real, "--out", report]
    for command in (
        ["translate", options.sim, frames, "--model", options.model, "--cutoff", cutoff],
        ["evaluate", *folders, *rest],
    ):
        if status := main(command):
            sys.exit(status)
