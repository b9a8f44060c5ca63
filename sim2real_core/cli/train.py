"""`sim2real train`."""

import argparse
import time
from pathlib import Path

from sim2real_core.cli.options import Commands, add_device


def register(commands: Commands) -> None:
    methods = commands.add_parser("train", help="fit a translator to your photos").add_subparsers(
        required=True, metavar="METHOD"
    )
    parser = methods.add_parser("fddb", help="fit FD-DB to renders and unlabelled photos")
    parser.add_argument(
        "--sim", type=Path, required=True, metavar="DIR", help="renders, with their labels if they have any"
    )
    parser.add_argument("--real", type=Path, required=True, metavar="DIR", help="photos from your camera")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--minutes", type=float, default=30, metavar="N", help="time for the whole run (default: 30)")
    parser.add_argument("--recipe", metavar="FILE", help="a TOML recipe, or aligned, conservative or paper")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--overwrite", action="store_true", help="replace a finished model, or another unfinished run")
    add_device(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    started = time.monotonic()
    from sim2real_core.training.loop import Run

    job = Run(options.out, options.minutes, options.seed, options.overwrite, started)
    from sim2real_core.fddb.fit import fit

    print(fit(options.sim, options.real, job, options.recipe, options.device))
    print(f"Wrote {job.out}. Curves and before/after sheets are in {job.folder}.")
