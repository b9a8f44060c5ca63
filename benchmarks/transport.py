"""A frame's round trip through a worker with the identity model, against a bare pyzmq echo in another process."""

import argparse
import sys

from common import bare_echo, race, render, report, size

from sim2real_core.wire import Client, LocalWorker

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sizes", nargs="*", type=size, default=[(1280, 720)], metavar="WxH")
options = parser.parse_args()

with bare_echo() as echo, Client(LocalWorker(sys.executable, "identity")) as client:
    for width, height in options.sizes:
        frame = render(width, height)
        contestants = {"bare echo, no copies": lambda x=frame: echo([x]), "sim2real": lambda x=frame: client(x)}
        report(f"Round trip, {width}×{height} RGB", race(contestants, 500, 20))
