"""One lane that winds along x, drawn on flat ground. As in CARLA, y is to the right and yaw turns that way."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

SWAY, WAVELENGTH, HALF_LANE, HALF_LINE = 6.0, 200.0, 1.75, 0.12
SURFACES = np.array(
    [  # red, green, blue, semantic tag
        (120, 160, 215, 11),
        (70, 110, 50, 10),
        (150, 145, 135, 2),
        (90, 90, 95, 1),
        (230, 190, 30, 24),
        (235, 235, 235, 24),
        (255, 30, 20, 7),
    ],
    np.uint8,
)
SKY, GRASS, PAVEMENT, ROAD, YELLOW_LINE, WHITE_LINE, LAMP = range(7)
LAMP_SPACING, LAMP_HEIGHT, LAMP_RADIUS = 50.0, 4.0, 0.4


def centre(x: Any) -> Any:
    """The y of the lane's middle."""
    return SWAY * (1 - np.cos(2 * math.pi * x / WAVELENGTH))


@lru_cache(maxsize=8)
def view(pose: tuple[float, ...], width: int, height: int, fov: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's surface, depth in metres and shade, for a level camera."""
    x, y, z, _, yaw, _ = pose
    focal, cos, sin = (
        width / 2 / math.tan(math.radians(fov / 2)),
        math.cos(math.radians(yaw)),
        math.sin(math.radians(yaw)),
    )
    right = (np.arange(width, dtype=np.float32) + 0.5 - width / 2) / focal
    down = (np.arange(height, dtype=np.float32)[:, None] + 0.5 - height / 2) / focal
    depth = np.minimum(max(z, 0.1) / np.maximum(down, 1e-6), 1000) + 0 * right
    along, across = x + depth * (cos - right * sin), y + depth * (sin + right * cos)
    offset = across - centre(along)
    cases = [depth >= 1000, abs(offset + HALF_LANE) < HALF_LINE, abs(offset - HALF_LANE) < HALF_LINE]
    cases += [abs(offset + 1.5) < 4, abs(offset + 1.5) < 6]
    surface = np.select(cases, [SKY, YELLOW_LINE, WHITE_LINE, ROAD, PAVEMENT], GRASS)
    shade = np.where(
        surface == SKY, 1 + 0.4 * np.minimum(down, 0), 1 - 0.08 * (np.sin(3 * along) * np.sin(4 * across)) ** 2
    )

    lamp = (x // LAMP_SPACING + 1) * LAMP_SPACING
    ahead, aside = lamp - x, centre(lamp) + 3 - y
    distance, side = ahead * cos + aside * sin, aside * cos - ahead * sin
    if distance > 1:
        lit = np.hypot(right * distance - side, down * distance + LAMP_HEIGHT - z) < LAMP_RADIUS
        surface[lit], depth[lit], shade[lit] = LAMP, distance, 1
    return surface, depth, shade


@lru_cache(maxsize=8)
def draw(kind: str, pose: tuple[float, ...], width: int, height: int, fov: float) -> bytes:
    """BGRA, as the camera `sensor.camera.KIND` sends it."""
    surface, depth, shade = view(pose, width, height, fov)
    pixels = np.full((height, width, 4), (0, 0, 0, 255), np.uint8)
    if kind == "rgb":
        pixels[:, :, :3] = SURFACES[surface, 2::-1] * shade[:, :, None].clip(0, 1)
    elif kind == "depth":
        code = (depth.astype(float) / 1000 * (2**24 - 1)).astype("<u4")
        pixels[:, :, :3] = code[:, :, None].view(np.uint8)[:, :, 2::-1]
    else:
        pixels[:, :, 2] = SURFACES[surface, 3]
    return pixels.tobytes()
