"""The compact ψ-PD through the Python API, from uint8 to uint8, its noise included."""

import argparse

from common import race, render, report, size

import sim2real_core

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sizes", nargs="*", type=size, default=[(480, 360), (1280, 704), (1600, 900)], metavar="WxH")
parser.add_argument("--device")
parser.add_argument("--compile", action="store_true")
options = parser.parse_args()

dashcam, webcam = (sim2real_core.load(name, options.device, compile=options.compile) for name in ("dashcam", "webcam"))
for width, height in options.sizes:
    frame = render(width, height)
    contestants = {
        "webcam": lambda x=frame: webcam(x),
        "dashcam": lambda x=frame: dashcam(x),
        "dashcam, relit": lambda x=frame: dashcam(x, relight=True),
        "dashcam, edit only": lambda x=frame: dashcam(x, edit_only=True),
    }
    report(f"{width}×{height}, {dashcam.device}", race(contestants, 15, 5))
