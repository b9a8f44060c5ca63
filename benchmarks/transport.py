"""A frame's round trip through a worker with the identity model, against a bare pyzmq echo in another process."""

import argparse
import subprocess
import sys

import zmq
from common import race, render, report, size

from sim2real_core.wire import Client, LocalWorker

ECHO = """
import zmq
socket = zmq.Context().socket(zmq.REP)
print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
while True:
    socket.send(socket.recv(copy=False), copy=False)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sizes", nargs="*", type=size, default=[(1280, 720)], metavar="WxH")
options = parser.parse_args()

with (
    subprocess.Popen([sys.executable, "-c", ECHO], stdout=subprocess.PIPE) as echo,
    Client(LocalWorker(sys.executable, "identity")) as client,
    zmq.Context.instance().socket(zmq.REQ) as socket,
):
    try:
        socket.connect(f"tcp://127.0.0.1:{int(echo.stdout.readline())}")
        for width, height in options.sizes:
            frame = render(width, height)
            contestants = {
                "bare echo, no copies": lambda frame=frame: (socket.send(frame, copy=False), socket.recv(copy=False)),
                "sim2real": lambda frame=frame: client(frame),
            }
            report(f"Round trip, {width}×{height} RGB", race(contestants, 500, 20))
    finally:
        echo.kill()
