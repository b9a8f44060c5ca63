"""What is saved in a .blend, and what is saved with the user's preferences."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, PointerProperty, StringProperty

from sim2real_core import Sim2RealError

_RELATIVE = {"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else set()


class SceneSettings(bpy.types.PropertyGroup):
    enabled: BoolProperty(name="sim2real", description="Give every render a realistic twin", options=set())
    # The numbers are what a .blend stores.
    model: EnumProperty(
        name="Model",
        items=[
            ("webcam", "Webcam", "The preset for any scene", 0),
            ("dashcam", "Dashcam", "The preset for driving scenes; non-commercial", 2),
            ("FILE", "File", "A model file", 1),
        ],
        options=set(),
    )
    model_file: StringProperty(
        name="File", subtype="FILE_PATH", options=_RELATIVE, update=lambda self, _: self.choose_file()
    )
    strength: FloatProperty(name="Strength", default=1, min=0, max=1, subtype="FACTOR", options=set())
    seed: IntProperty(name="Seed", description="Picks the grain", options=set())
    file_outputs: BoolProperty(
        name="File Output Nodes", description="Also give twins to the colour images that they save", default=True
    )
    look: StringProperty(name="Locked Look", description="Edit parameters, as JSON, that every frame uses")

    def choose_file(self) -> None:
        if self.model_file:
            self.model = "FILE"

    def request(self) -> dict[str, Any]:
        """These settings as the client takes them."""
        if self.model == "FILE" and not self.model_file:
            raise Sim2RealError("no model file is chosen")
        model = Path(bpy.path.abspath(self.model_file)) if self.model == "FILE" else self.model
        return {"model": model, "strength": self.strength, "seed": self.seed, "look": json.loads(self.look or "{}")}


class Preferences(bpy.types.AddonPreferences):
    bl_idname = __package__

    python: StringProperty(name="Environment", subtype="FILE_PATH", description="A Python that has sim2real installed")
    address: StringProperty(name="Remote Worker", description="Such as tcp://gpu-box:5599. Empty runs one here")
    keys: StringProperty(name="Keys", subtype="DIR_PATH", description="The `client` folder from `sim2real keys`")

    def draw(self, _: bpy.types.Context) -> None:
        from .panel import draw_preferences

        draw_preferences(self.layout, self)


class WorkerChoice(NamedTuple):
    python: str
    address: str
    keys: str


def own_environment() -> Path:
    """Where the set-up button puts the worker."""
    return Path(bpy.utils.user_resource("DATAFILES"), "sim2real", "environment")


def worker_choice() -> WorkerChoice:
    """Environment variables come first, for farms. A .blend has no say, so opening one cannot start a program."""
    addon = bpy.context.preferences.addons.get(__package__)
    python, address, keys = (getattr(addon.preferences, name) if addon else "" for name in WorkerChoice._fields)
    own = str(own_environment()) if (own_environment() / "ready").exists() else ""
    return WorkerChoice(
        os.environ.get("SIM2REAL_PYTHON") or bpy.path.abspath(python) or own,
        os.environ.get("SIM2REAL_WORKER") or address,
        os.environ.get("SIM2REAL_KEYS") or bpy.path.abspath(keys),
    )


def register() -> None:
    bpy.utils.register_class(SceneSettings)
    bpy.utils.register_class(Preferences)
    bpy.types.Scene.sim2real = PointerProperty(type=SceneSettings)


def unregister() -> None:
    del bpy.types.Scene.sim2real
    bpy.utils.unregister_class(Preferences)
    bpy.utils.unregister_class(SceneSettings)
