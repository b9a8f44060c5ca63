"""The layouts that CARLA's client expects. Binary ones are little-endian and unpadded."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

from carla_bridge.standin.actors import Actor

VERSIONS = {"0.9.15": (16, 0), "0.9.16": (17, 1)}
"""The sensor type of the episode's state, and the number of the first attribute type."""
CAMERAS = {"depth": 1, "rgb": 13, "semantic_segmentation": 14, "instance_segmentation": 15}
STATE_STREAM = 1
BOX = [[0.0, 0.0, 0.7], [2.3, 1.0, 0.7], [0.0, 0.0, 0.0]]
MAP = """<OpenDRIVE><header><geoReference>+lat_0=0 +lon_0=0</geoReference></header></OpenDRIVE>"""


def definitions(version: str) -> list[Any]:
    whole, real, text = (VERSIONS[version][1] + offset for offset in (1, 2, 3))
    lens = [
        ("image_size_x", whole, "800"),
        ("image_size_y", whole, "600"),
        ("fov", real, "90"),
        ("sensor_tick", real, "0"),
    ]
    # For tests: hold images back by up to so many seconds, and lose the image with this number.
    lens += [("stand_in_delay", real, "0"), ("stand_in_lose", whole, "0")]
    blueprints = {"vehicle.lincoln.mkz_2020": [], **{f"sensor.camera.{kind}": lens for kind in CAMERAS}}
    return [
        [uid, name, name.replace(".", ","), [[*item, [], True, False] for item in [*own, ("role_name", text, "")]]]
        for uid, (name, own) in enumerate(blueprints.items(), 1)
    ]


def token(stream: int, port: int) -> bytes:
    return struct.pack("<IHBB16x", stream, port, 1, 0)


def actor(item: Actor, port: int) -> list[Any]:
    stream = token(item.id, port) if item.kind.startswith("sensor.") else b""
    return [item.id, item.parent.id if item.parent else 0, item.description, BOX, b"", stream]


def message(kind: int, frame: int, now: float, pose: Iterable[float], *parts: bytes) -> list[bytes]:
    return [struct.pack("<IQQd6f", 48 + sum(map(len, parts)), kind, frame, now, *pose), *parts]


def image_header(width: int, height: int, fov: float) -> bytes:
    return struct.pack("<IIf", width, height, fov)


def state(episode: int, now: float, delta: float, actors: Iterable[Actor]) -> bytes:
    records = (struct.pack("<IB6f3f24x3f3?i35x", a.id, 1, *a.pose, *a.velocity, *a.control) for a in actors)
    return struct.pack("<Qdf16x", episode, now, delta) + b"".join(records)
