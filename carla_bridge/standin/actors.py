"""Vehicles that obey their controls, and the sensors on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

WHEELBASE, FULL_LOCK = 2.8, math.radians(35)
ACCELERATION, BRAKING, DRAG = 5.0, 8.0, 0.25


@dataclass
class Actor:
    id: int
    description: list[Any]
    place: list[float]
    """x, y, z, pitch, yaw and roll, from its parent."""
    parent: Actor | None = None
    control: list[Any] = field(default_factory=lambda: [0.0, 0.0, 0.0, False, False, False, 0])
    speed: float = 0.0
    due: float = 0.0
    shots: int = 0

    @property
    def kind(self) -> str:
        return self.description[1]

    def number(self, name: str) -> float:
        return float(next(value for key, _, value in self.description[2] if key == name))

    @property
    def pose(self) -> tuple[float, ...]:
        if self.parent is None:
            return tuple(self.place)
        (x, y, z, _, yaw, _), (ahead, aside, up, pitch, turn, roll) = self.parent.pose, self.place
        cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
        return x + ahead * cos - aside * sin, y + ahead * sin + aside * cos, z + up, pitch, yaw + turn, roll

    @property
    def velocity(self) -> tuple[float, float, float]:
        yaw = math.radians(self.place[4])
        return self.speed * math.cos(yaw), self.speed * math.sin(yaw), 0.0

    def drive(self, seconds: float) -> None:
        """A kinematic bicycle."""
        throttle, steer, brake = self.control[:3]
        self.speed = max(0.0, self.speed + seconds * (ACCELERATION * throttle - BRAKING * brake - DRAG * self.speed))
        self.place[4] += math.degrees(seconds * self.speed * math.tan(steer * FULL_LOCK) / WHEELBASE)
        self.place[0] += seconds * self.velocity[0]
        self.place[1] += seconds * self.velocity[1]

    def fires(self, now: float) -> bool:
        """A `sensor_tick` that is no multiple of the step skips unevenly, as CARLA's does."""
        if now < self.due - 1e-9:
            return False
        self.due = (self.due or now) + self.number("sensor_tick")
        self.shots += 1
        return self.shots != self.number("stand_in_lose")
