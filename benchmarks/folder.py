"""`sim2real translate` on a folder of PNGs, against the model alone and the codec alone. Linux and macOS."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import race, render, size
from PIL import Image

import sim2real_core
from sim2real_core.data.images import read_image
from sim2real_core.threads import WORKERS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("counts", nargs="*", type=int, default=[300, 3000])
parser.add_argument("--size", type=size, default=(640, 480), metavar="WxH")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    folder, translator = Path(name), sim2real_core.load()
    for number in range(30):
        Image.fromarray(render(*options.size, number)).save(folder / f"{number}.png")
    frame = render(*options.size)
    twin = translator(frame)
    model = race({"model": lambda: translator(frame)}, 20, 5)["model"]
    codec = (
        race({"codec": lambda: read_image(folder / "0.png").write(folder / "twin.png", [twin], "")}, 10)["codec"]
        / WORKERS
    )
    print(f"Per file: model {model:.1f} ms, codec {codec:.1f} ms on {WORKERS} threads")

    for count in options.counts:
        source = folder / f"in{count}"
        source.mkdir()
        for number in range(count):
            os.link(folder / f"{number % 30}.png", source / f"{number}.png")
        start = time.perf_counter()
        command = [sys.executable, "-m", "sim2real_core", "translate", source, folder / f"out{count}"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        each = 1000 * (time.perf_counter() - start) / count
        if status:
            sys.exit("the command failed")
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(f"{count} files: {each:.1f} ms each, {each / max(model, codec):.2f}x the limit, peak {megabytes:.0f} MB")
