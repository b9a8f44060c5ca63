"""CARLA Leaderboard 1.0, 2.x and Bench2Drive: an unmodified agent that sees translated frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from carla_bridge.images import RGB
from carla_bridge.link import Link


def translated_agent(agent: type, address: str | Sequence[str] | None = None, **settings: Any) -> type:
    """A subclass of `agent` whose sensor interface gives translated RGB cameras. See `Link` for the arguments."""

    class Translated(agent):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            # A worker's start counts against the time for setting up, and not against a step's.
            self.__link, self.__interface = Link(address, **settings), None
            super().__init__(*arguments, **options)

        def __call__(self, *arguments: Any, **options: Any) -> Any:
            if self.sensor_interface is not self.__interface:  # an agent may bring its own, at any time
                self.__interface = self.sensor_interface
                _wrap(
                    self.sensor_interface, [item["id"] for item in self.sensors() if item["type"] == RGB], self.__link
                )
            return super().__call__(*arguments, **options)

        def destroy(self, *arguments: Any, **options: Any) -> Any:
            self.__link.close()
            return super().destroy(*arguments, **options)

    Translated.__name__ = Translated.__qualname__ = agent.__name__
    return Translated


def _wrap(interface: Any, cameras: Sequence[str], link: Link) -> None:
    get_data = interface.get_data

    def translated(*arguments: Any, **options: Any) -> dict[str, Any]:
        data = get_data(*arguments, **options)
        frames = {name: data[name][1] for name in cameras if name in data}
        number = max((data[name][0] for name in frames), default=0)
        return {**data, **{name: (data[name][0], pixels) for name, pixels in link.stream(frames, number, number)}}

    interface.get_data = translated
