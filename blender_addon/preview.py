"""The last twin as an image in Blender, and the switch between it and the raw render."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import bpy
from bpy.types import Context, Image, SpaceImageEditor

NAME = "sim2real Result"
_offered: deque[tuple[bytes, str]] = deque(maxlen=1)


def offer(data: bytes = b"", suffix: str = "") -> None:
    """Replace the twin; no `data` removes it. Safe on the render's thread: with a UI, the panel's timer shows it."""
    _offered.append((data, suffix))
    if bpy.app.background:
        show_offered()


def _editors() -> Iterator[SpaceImageEditor]:
    """Those that show the render or its twin."""
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            image = area.spaces.active.image if area.type == "IMAGE_EDITOR" else None
            if image and (image.type == "RENDER_RESULT" or image.name == NAME):
                yield area.spaces.active


def _show(image: Image | None) -> None:
    for editor in list(_editors()):
        editor.image = image


def _show_raw() -> None:
    _show(next((image for image in bpy.data.images if image.type == "RENDER_RESULT"), None))


def show_offered() -> None:
    if not _offered:
        return
    data, suffix = _offered.pop()
    if earlier := bpy.data.images.get(NAME):
        _show_raw()
        bpy.data.images.remove(earlier)
    if not data:
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, f"twin{suffix}")
        path.write_bytes(data)
        image = bpy.data.images.load(str(path))
        image.pack()
    image.use_view_as_render = suffix == ".exr"  # other formats have the view transform in them already
    _show(image)
    image.name, image.filepath_raw = NAME, f"//sim2real_result{suffix}"


class Compare(bpy.types.Operator):
    """Switch between the raw render and its twin"""

    bl_idname, bl_label = "sim2real.compare", "Raw / Twin"

    @classmethod
    def poll(cls, _: Context) -> bool:
        return NAME in bpy.data.images

    def execute(self, _: Context) -> set[str]:
        if any(editor.image.name == NAME for editor in _editors()):
            _show_raw()
        else:
            _show(bpy.data.images[NAME])
        return {"FINISHED"}


def _draw_header(header: bpy.types.Header, context: Context) -> None:
    if context.space_data in _editors() and NAME in bpy.data.images:
        header.layout.operator(Compare.bl_idname, depress=context.space_data.image.name == NAME)


def register() -> None:
    bpy.utils.register_class(Compare)
    bpy.types.IMAGE_HT_header.prepend(_draw_header)


def unregister() -> None:
    bpy.types.IMAGE_HT_header.remove(_draw_header)
    bpy.utils.unregister_class(Compare)
