"""A long drive in the stand-in server, with the real CARLA client and a real worker."""

import argparse
import time
import zlib
from contextlib import ExitStack

import carla
import numpy as np
import psutil
from common import carla_world, spawn, worker

from carla_bridge import Rig, rgb
from sim2real_core.wire import Client


def soak(world, options):
    """Each frame is checked against a second camera and a second worker. The first worker is killed four times."""
    vehicle = world.spawn_actor(world.get_blueprint_library().find("vehicle.lincoln.mkz_2020"), carla.Transform())
    vehicle.apply_control(carla.VehicleControl(throttle=0.4, steer=0.1))
    kinds, witnessed = {"front": "rgb", "labels": "semantic_segmentation"}, {}
    sensors, witnesses = ({name: spawn(world, kind, 64, 48, vehicle) for name, kind in kinds.items()} for _ in range(2))
    for name, sensor in witnesses.items():
        sensor.listen(lambda image, name=name: witnessed.update({(name, image.frame): zlib.crc32(image.raw_data)}))
    ticks, wrong, changed, worst = options.ticks, 0, 0, 0
    with ExitStack() as stack:
        port, process = stack.enter_context(worker(options.model))
        reference = stack.enter_context(Client(f"127.0.0.1:{stack.enter_context(worker(options.model))[0]}"))
        rig = stack.enter_context(Rig(sensors, f"127.0.0.1:{port}", model=None, timeout=60))
        first = rig.tick()
        look = rig.look
        for number in range(1, ticks + 1):
            tick = rig.tick()
            while not all((name, tick.frame) in witnessed for name in kinds):
                time.sleep(0.001)
            wrong += tick["front"].frame != first.frame + number
            wrong += zlib.crc32(tick["front"].raw) != witnessed.pop(("front", tick.frame))
            changed += zlib.crc32(tick["labels"].raw_data) != witnessed.pop(("labels", tick.frame))
            if number % 10 == 0:
                expected = reference(rgb(tick["front"].raw), look=look).astype(int)
                worst = max(worst, np.abs(rgb(tick["front"]) - expected).max())
            if number % (ticks // 5) == 0:
                memory = [psutil.Process(pid).memory_info().rss / 1e6 for pid in (None, process.pid)]
                print(f"tick {number}: script {memory[0]:.0f} MB, worker {memory[1]:.0f} MB", flush=True)
                if number < ticks:
                    process.kill(), process.wait()
                    process = stack.enter_context(worker(options.model, port))[1]
        print(
            f"{wrong} frames mismatched, {changed} labels changed, pixels within {worst}, same look: {rig.look == look}"
        )
    for sensor in witnesses.values():
        sensor.stop()
    time.sleep(0.5)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="dashcam")
parser.add_argument("--ticks", type=int, default=20_000)
with carla_world() as stage:
    soak(stage, parser.parse_args())
    del stage
