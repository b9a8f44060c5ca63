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
for name in ("--sim", "--real"):
    parser.add_argument(name, required=True)
parser.add_argument("--minutes", default="30")
options = parser.parse_args()

for recipe in options.recipes:
    model = options.out / f"{recipe.stem}.safetensors"
    data = ["--sim", options.sim, "--real", options.real, "--minutes", options.minutes]
    if not model.exists() and (status := main(["train", "fddb", *data, "--recipe", str(recipe), "--out", str(model)])):
        sys.exit(status)
