"""Fit to Photos: render labelled views of the scene, train a model on them, and select it."""

import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import bpy
from bpy.props import EnumProperty, FloatProperty, IntProperty, StringProperty
from bpy.types import Context, Event

from sim2real_core import Sim2RealError
from sim2real_core.wire.local import find_command

from .background import Task, launch
from .settings import own_environment, worker_choice


def _new_model_path(photos: Path) -> Path:
    """Beside the .blend, so that it travels to a farm with it. No earlier model is replaced."""
    folder = (
        Path(bpy.data.filepath).parent / "sim2real_models"
        if bpy.data.filepath
        else own_environment().with_name("models")
    )
    paths = (folder / f"{bpy.path.clean_name(photos.name)}-{number}.safetensors" for number in itertools.count(1))
    return next(path for path in paths if not (path.exists() or path.with_suffix(".run").exists()))


class Fit(bpy.types.Operator):
    """Train a model that makes this scene look like a folder of your photos. The first run downloads 135 MB"""

    bl_idname, bl_label = "sim2real.fit", "Fit to Photos"

    directory: StringProperty(name="Photos", subtype="DIR_PATH")
    minutes: FloatProperty(name="Minutes", description="Of training", default=30, min=0.01, soft_min=2, soft_max=120)
    views: IntProperty(name="Views", description="To render around the camera", default=60, min=1, max=2000)
    classes: EnumProperty(
        name="Classes",
        items=[
            ("OBJECTS", "Objects", "Each object is a class, along with its copies (Cup, Cup.001)"),
            ("COLLECTIONS", "Collections", "Each collection is a class"),
        ],
    )

    @classmethod
    def poll(cls, context: Context) -> bool:
        return Task.current is None and context.scene.camera is not None

    def invoke(self, context: Context, _: Event) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: Context) -> set[str]:
        photos = Path(bpy.path.abspath(self.directory))
        try:
            if not (self.directory and photos.is_dir() and any(photos.iterdir())):
                raise Sim2RealError(f"{photos}: is not a folder of photos")
            command = find_command(worker_choice().python)
        except Sim2RealError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}

        work, model = Path(tempfile.mkdtemp(prefix="sim2real-")), _new_model_path(photos)
        scene, blend = context.scene.name, bpy.data.filepath
        bpy.ops.wm.save_as_mainfile(filepath=str(work / "scene.blend"), copy=True)
        script = Path(__file__).with_name("views.py")
        scripts = ["-y"] if context.preferences.filepaths.use_scripts_auto_execute and not bpy.app.autoexec_fail else []
        blender = [bpy.app.binary_path, "-b", *scripts, "--python-exit-code", 1, "-P", script, "--"]
        views = [
            *(blender if bpy.app.binary_path else [sys.executable, "-P", script]),
            work,
            scene,
            self.views,
            self.classes,
        ]
        train = [
            *command,
            "train",
            "fddb",
            "--sim",
            work / "views",
            "--real",
            photos,
            "--out",
            model,
            "--minutes",
            self.minutes,
        ]

        def finish(succeeded: bool) -> None:
            shutil.rmtree(work, ignore_errors=True)
            if not succeeded:
                shutil.rmtree(model.with_suffix(".run") / "resume", ignore_errors=True)
            elif blend in ("", bpy.data.filepath) and scene in bpy.data.scenes:
                bpy.data.scenes[scene].sim2real.model_file = bpy.path.relpath(str(model)) if blend else str(model)
                bpy.data.scenes[scene].sim2real.look = ""

        return launch(self, Task([("Rendering views", views), ("Training", train)], finish))


register, unregister = bpy.utils.register_classes_factory([Fit])
