"""The CARLA bridge, with the real client and a real worker, against the stand-in server."""

import argparse
import time
import zlib
from contextlib import ExitStack

import carla
import numpy as np
import psutil
from common import bare_echo, race, report, server, size, worker

from carla_bridge import Rig, rgb
from carla_bridge.images import bgra
from sim2real_core.wire import Client


def spawn(world, kind, width, height, parent=None):
    blueprint = world.get_blueprint_library().find(f"sensor.camera.{kind}")
    blueprint.set_attribute("image_size_x", str(width))
    blueprint.set_attribute("image_size_y", str(height))
    return world.spawn_actor(blueprint, carla.Transform(carla.Location(z=1.5)), attach_to=parent)


def latency(world, options):
    """From when a tick's images have all arrived to when the rig returns them."""
    cameras = {str(number): spawn(world, "rgb", *options.size) for number in range(options.cameras)}
    with worker(options.model) as (port, _), bare_echo() as echo, Rig(cameras, f"127.0.0.1:{port}", model=None) as rig:
        frames, times = [bgra(image).copy() for image in rig.tick().values()], {"bare echo": [], "rig": []}
        for _ in range(options.ticks or 100):
            frame = world.tick()
            time.sleep(0.02 + 2e-8 * sum(x.size / 4 for x in frames))  # for the images to arrive
            for name, run in (("rig", lambda frame=frame: rig.wait(frame)), ("bare echo", lambda: echo(frames))):
                times[name].append(race({name: run}, 1, 0)[name])
    title = f"{options.cameras} × {options.size[0]}×{options.size[1]}, {options.model}"
    report(f"{title}, median", {name: np.median(values) for name, values in times.items()})
    report("99th percentile", {name: np.percentile(values, 99) for name, values in times.items()})


def soak(world, options):
    """Each frame is checked against a second camera and a second worker. The first worker is killed four times."""
    vehicle = world.spawn_actor(world.get_blueprint_library().find("vehicle.lincoln.mkz_2020"), carla.Transform())
    vehicle.apply_control(carla.VehicleControl(throttle=0.4, steer=0.1))
    kinds, witnessed = {"front": "rgb", "labels": "semantic_segmentation"}, {}
    sensors, witnesses = ({name: spawn(world, kind, 64, 48, vehicle) for name, kind in kinds.items()} for _ in range(2))
    for name, sensor in witnesses.items():
        sensor.listen(lambda image, name=name: witnessed.update({(name, image.frame): zlib.crc32(image.raw_data)}))
    ticks, wrong, changed, worst = options.ticks or 20_000, 0, 0, 0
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
parser.add_argument("what", choices=("latency", "soak"))
parser.add_argument("--model", default="dashcam")
parser.add_argument("--size", type=size, default=(1280, 720), metavar="WxH")
parser.add_argument("--cameras", type=int, default=1)
parser.add_argument("--ticks", type=int)
arguments = parser.parse_args()
with server("-m", "carla_bridge.standin", "--port", 0) as (carla_port, _):
    stage = carla.Client("127.0.0.1", carla_port).get_world()
    stage.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    {"latency": latency, "soak": soak}[arguments.what](stage, arguments)
    del stage
