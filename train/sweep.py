"""Trains one model for each recipe. Run it again to resume; finished models are left alone.

python train/sweep.py train/fddb/sigma-*.toml --sim renders --real photos --out models --minutes 30
"""

import argparse
import sys
from pathlib import Path

from sim2real_core.cli import main

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("recipes", type=Path, nargs="+")
parser.add_argument("--out", type=Path, required=True, help="the folder for the models")
parser.add_argument("--sim", help="renders, for FD-DB's recipes; leave it out for ψ-PD's")
parser.add_argument("--real", required=True)
parser.add_argument("--minutes", default="30")
options = parser.parse_args()

method = ["fddb", "--sim", options.sim] if options.sim else ["psipd"]
for recipe in options.recipes:
    model = options.out / f"{recipe.stem}.safetensors"
    command = ["train", *method, "--real", options.real, "--minutes", options.minutes, "--recipe", str(recipe)]
    if not model.exists() and (status := main([*command, "--out", str(model)])):
        sys.exit(status)
