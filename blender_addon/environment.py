"""The button that installs the worker into an environment of its own."""

import sys
from pathlib import Path

import bpy
from bpy.types import Context

from .background import Task, launch
from .connection import connection
from .settings import own_environment


class SetUp(bpy.types.Operator):
    """Download PyTorch and the worker's other packages from PyPI, up to 6 GB, into a folder of their own"""

    bl_idname, bl_label = "sim2real.set_up", "Set Up Worker (Downloads up to 6 GB)"

    @classmethod
    def poll(cls, _: Context) -> bool:
        return Task.current is None

    def execute(self, _: Context) -> set[str]:
        if not bpy.app.online_access:
            self.report({"ERROR"}, "Allow Online Access in Preferences > System first")
            return {"CANCELLED"}
        here, folder = Path(__file__).parent, own_environment()
        product = next(
            here.glob("worker/*.whl"), here.parent
        )  # the extension carries a wheel; a checkout is its source
        python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        connection.close()
        (folder / "ready").unlink(missing_ok=True)
        steps = [
            ("Making the environment", [sys.executable, "-m", "venv", "--clear", folder]),
            (
                "Installing the worker, which takes some minutes",
                [python, "-m", "pip", "install", "--no-input", product],
            ),
        ]
        return launch(self, Task(steps, lambda succeeded: (folder / "ready").touch() if succeeded else None))


register, unregister = bpy.utils.register_classes_factory([SetUp])
