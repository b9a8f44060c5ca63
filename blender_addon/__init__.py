"""The Blender extension. It needs bpy, numpy and the client; the models run in a worker process."""

from __future__ import annotations

from types import ModuleType


def _parts() -> list[ModuleType]:
    from . import environment, fit, panel, preview, settings, twins

    return [settings, environment, fit, preview, panel, twins]


def register() -> None:
    for part in _parts():
        part.register()


def unregister() -> None:
    for part in reversed(_parts()):
        part.unregister()
