"""`sim2real train`."""

import argparse
import time
from pathlib import Path

from sim2real_core.cli.options import Commands, add_device


def _add_common(parser: argparse.ArgumentParser, real: str, recipes: str) -> None:
    parser.add_argument("--real", type=Path, required=True, metavar="DIR", help=real)
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--minutes", type=float, default=30, metavar="N", help="time for the whole run (default: 30)")
    parser.add_argument("--recipe", metavar="FILE", help=recipes)
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--overwrite", action="store_true", help="replace a finished model, or another unfinished run")
    add_device(parser)
    parser.set_defaults(run=run)


def register(commands: Commands) -> None:
    methods = commands.add_parser("train", help="fit a translator to your photos").add_subparsers(
        required=True, metavar="METHOD", dest="method"
    )
    fddb = methods.add_parser("fddb", help="fit FD-DB to renders and unlabelled photos")
    fddb.add_argument(
        "--sim", type=Path, required=True, metavar="DIR", help="renders, with their labels if they have any"
    )
    _add_common(fddb, "photos from your camera", "a TOML recipe, or aligned, matched, conservative or paper")
    psipd = methods.add_parser("psipd", help="fit ψ-PD to real footage alone")
    _add_common(psipd, "photos or videos from your camera", "a TOML recipe")
    psipd.add_argument("--backbone", choices=("compact", "flux", "wan"), help="default: compact")


def run(options: argparse.Namespace) -> None:
    started = time.monotonic()
    from sim2real_core.training.loop import Run

    job = Run(options.out, options.minutes, options.seed, options.overwrite, started)
    if options.method == "fddb":
        from sim2real_core.fddb.fit import fit

        print(fit(options.sim, options.real, job, options.recipe, options.device))
    else:
        from sim2real_core.psipd.fit import fit as fit_psipd

        print(fit_psipd(options.real, job, options.backbone, options.recipe, options.device))
    print(f"Wrote {job.out}. Its curves, and any before/after sheets, are in {job.folder}.")
