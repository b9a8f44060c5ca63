"""The Render panel, the preferences' layout, and the timer that keeps them current."""

import atexit
import json
import textwrap
from contextlib import suppress

import bpy
from bpy.types import Context, UILayout

from . import preview
from .background import Task
from .connection import connection
from .environment import SetUp
from .fit import Fit
from .settings import own_environment

_LOOK_ROWS = {
    "White Balance": "{red:.2f}  {green:.2f}  {blue:.2f}",
    "Exposure": "{exposure:+.2f} EV",
    "Contrast": "{contrast:.2f}",
    "Saturation": "{saturation:.2f}",
    "Blur": "{blur:.2f} px",
    "Grain": "{grain:.1%}, {grain_size:.2f} px",
}


class Cancel(bpy.types.Operator):
    """Stop the running task"""

    bl_idname, bl_label = "sim2real.cancel", "Cancel"

    def execute(self, _: Context) -> set[str]:
        _cancel_task()
        return {"FINISHED"}


class LockLook(bpy.types.Operator):
    """Use the last frame's edit parameters for every frame, on every machine; or let them follow each frame again"""

    bl_idname, bl_label, bl_options = "sim2real.lock_look", "Lock Look", {"UNDO"}

    def execute(self, context: Context) -> set[str]:
        settings = context.scene.sim2real
        settings.look = "" if settings.look or not connection.look else json.dumps(connection.look)
        return {"FINISHED"}


def _cancel_task() -> None:
    if task := Task.current:
        task.cancel()
        task.poll(wait=True)


def _draw_error(layout: UILayout, width: int = 36) -> None:
    column = layout.column(align=True)
    column.alert = True
    for number, line in enumerate(textwrap.wrap(connection.error, width)[:8]):
        column.label(text=line, icon="BLANK1" if number else "ERROR", translate=False)


def _draw_task_or(layout: UILayout, operator: str, icon: str) -> None:
    if Task.current:
        row = layout.row()
        row.label(text=Task.current.progress, icon="TIME")
        row.operator(Cancel.bl_idname, text="", icon="X")
    else:
        layout.operator(operator, icon=icon)
    _draw_error(layout)


def _draw_fact(layout: UILayout, name: str, value: str) -> None:
    left, right = (split := layout.split(factor=0.4)).row(), split.row()
    left.alignment = "RIGHT"
    left.label(text=name)
    right.label(text=value)


def draw_preferences(layout: UILayout, preferences: bpy.types.AddonPreferences) -> None:
    _draw_task_or(layout, SetUp.bl_idname, "IMPORT")
    if (own_environment() / "ready").exists():
        layout.label(text=f"Set up in {own_environment()}", icon="CHECKMARK")
    layout.label(text="Or use a worker that you have:")
    for name in ("python", "address", "keys"):
        layout.prop(preferences, name)


class RenderPanel(bpy.types.Panel):
    bl_idname, bl_label = "RENDER_PT_sim2real", "sim2real"
    bl_space_type, bl_region_type, bl_context = "PROPERTIES", "WINDOW", "render"

    def draw_header(self, context: Context) -> None:
        self.layout.prop(context.scene.sim2real, "enabled", text="")

    def draw(self, context: Context) -> None:
        layout, settings = self.layout, context.scene.sim2real
        layout.use_property_split, layout.use_property_decorate, layout.active = True, False, settings.enabled
        for name in ("model", *["model_file"] * (settings.model == "FILE"), "strength", "seed", "file_outputs"):
            layout.prop(settings, name)
        _draw_task_or(layout, Fit.bl_idname, "CAMERA_DATA")
        _draw_fact(layout, "Worker", connection.status)
        if look := json.loads(settings.look or "{}") or connection.look:
            column = layout.box().column(align=True)
            for name, template in _LOOK_ROWS.items():
                with suppress(KeyError):  # a ψ-PD model has none of them
                    _draw_fact(column, name, template.format(**(connection.look | look)))
            row = layout.row()
            row.operator(
                LockLook.bl_idname, icon="LOCKED" if settings.look else "UNLOCKED", depress=bool(settings.look)
            )
            row.operator(preview.Compare.bl_idname, icon="ARROW_LEFTRIGHT")


_shown: tuple[object, ...] = ("",)


def _refresh() -> float:
    """Runs on the main thread, where alone the UI may be touched."""
    global _shown
    if Task.current:
        Task.current.poll()
    if not bpy.app.is_job_running("RENDER"):
        preview.show_offered()
    state = (connection.error, connection.status, connection.look, Task.current and Task.current.progress)
    manager = bpy.context.window_manager
    if state != _shown and manager.windows:
        if connection.error and connection.error != _shown[0]:
            with bpy.context.temp_override(window=manager.windows[-1]):
                manager.popup_menu(lambda menu, _: _draw_error(menu.layout, 90), title="sim2real failed")
        for window in manager.windows:
            for area in window.screen.areas:
                area.tag_redraw()
        _shown = state
    return 0.2


_register_classes, _unregister_classes = bpy.utils.register_classes_factory([Cancel, LockLook, RenderPanel])


def register() -> None:
    _register_classes()
    bpy.app.timers.register(_refresh, persistent=True)
    atexit.register(_cancel_task)


def unregister() -> None:
    _cancel_task()
    atexit.unregister(_cancel_task)
    if bpy.app.timers.is_registered(_refresh):
        bpy.app.timers.unregister(_refresh)
    _unregister_classes()
