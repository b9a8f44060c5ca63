"""Renders varied, labelled views of a copy of the user's scene. It runs in a Blender of its own.

Arguments: a folder that holds `scene.blend`, the scene's name, the number of views, and OBJECTS or COLLECTIONS.
"""

import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import bpy
from bpy.types import Scene
from mathutils import Matrix, Vector

MAX_SHORT_SIDE = 720
MAX_SAMPLES = 64


def poses(scene: Scene, count: int) -> Iterator[tuple[int, Matrix]]:
    """Frames from the whole animation, with the camera swung round what it looks at, and nearer or further."""
    rng, camera = random.Random(0), scene.camera
    for _ in range(count):
        scene.frame_set(frame := rng.randint(scene.frame_start, scene.frame_end))
        pose = (scene.camera or camera).matrix_world.normalized()
        eye, ahead = pose.translation, pose.to_3x3() @ Vector((0, 0, -1))
        graph = bpy.context.evaluated_depsgraph_get()
        hit, point, *_ = scene.ray_cast(graph, eye, ahead)
        centre = point if hit else eye + ahead * max(eye.length, 1)
        swing = Matrix.Rotation(rng.uniform(-0.7, 0.7), 4, "Z") @ Matrix.Rotation(
            rng.uniform(-0.3, 0.1), 4, pose.col[0].xyz
        )
        moved = swing @ pose
        offset = swing @ (eye - centre) * rng.uniform(0.7, 1.15)
        # Indoors, stay on this side of the wall.
        blocked, wall, *_ = scene.ray_cast(
            graph, centre + offset * 0.3, offset.normalized(), distance=offset.length * 0.7
        )
        moved.translation = centre.lerp(wall, 0.9) if blocked else centre + offset
        yield frame, moved


def isolate(scene: Scene) -> None:
    """Nothing may write to the user's own output paths, or be translated."""
    if hasattr(scene, "sim2real"):
        scene.sim2real.enabled = False
    for tree in (*bpy.data.node_groups, getattr(scene, "node_tree", None)):
        for node in tree.nodes if tree else ():
            node.mute |= node.type == "OUTPUT_FILE"
    render = scene.render
    render.use_sequencer = render.use_multiview = render.use_border = render.use_stamp = False
    render.use_file_extension = render.use_single_layer = True
    short_side = min(render.resolution_x, render.resolution_y)
    render.resolution_percentage = max(1, min(render.resolution_percentage, 100 * MAX_SHORT_SIDE // short_side))
    scene.cycles.samples = min(scene.cycles.samples, MAX_SAMPLES)
    if bpy.app.version >= (5, 0):
        render.image_settings.media_type = "IMAGE"
    render.image_settings.file_format = "PNG"
    render.image_settings.color_mode, render.image_settings.color_depth = "RGBA", "8"


def show_classes(scene: Scene, by: str) -> None:
    """Make each object glow with its class's number, which the Raw view saves as it is."""
    numbers: dict[str, int] = {}
    for thing in bpy.data.objects:
        homes = [collection.name for collection in thing.users_collection]
        name = homes[0] if by == "COLLECTIONS" and homes else re.sub(r"\.\d+$", "", thing.name)
        if thing.type not in ("CAMERA", "LIGHT", "EMPTY"):
            thing.pass_index = min(numbers.setdefault(name, len(numbers) + 1), 255)
    material = bpy.data.materials.new("classes")
    if bpy.app.version < (5, 0):
        material.use_nodes = True
    nodes, links = material.node_tree.nodes, material.node_tree.links
    nodes.clear()
    index, glow, output = (nodes.new(f"ShaderNode{kind}") for kind in ("ObjectInfo", "Emission", "OutputMaterial"))
    glow.inputs["Color"].default_value = (1 / 255, 1 / 255, 1 / 255, 1)
    links.new(index.outputs["Object Index"], glow.inputs["Strength"])
    links.new(glow.outputs[0], output.inputs["Surface"])
    for layer in scene.view_layers:
        layer.material_override = material
    render, cycles, view = scene.render, scene.cycles, scene.view_settings
    render.engine, render.dither_intensity, scene.world = "CYCLES", 0, None
    render.use_compositing = render.use_motion_blur = render.use_freestyle = scene.camera.data.dof.use_dof = False
    cycles.samples, cycles.use_denoising, cycles.filter_width, cycles.film_exposure, cycles.max_bounces = (
        1,
        False,
        0.01,
        1,
        0,
    )
    view.view_transform, view.look, view.exposure, view.gamma, view.use_curve_mapping = "Raw", "None", 0, 1, False
    if hasattr(view, "use_white_balance"):
        view.use_white_balance = False
    render.image_settings.color_management, render.image_settings.color_mode = "FOLLOW_SCENE", "BW"


def main(work: Path, scene_name: str, count: int, by: str) -> None:
    bpy.ops.wm.open_mainfile(filepath=str(work / "scene.blend"))
    scene = bpy.data.scenes[scene_name]
    isolate(scene)
    views = list(poses(scene, count))
    scene.timeline_markers.clear()  # they would switch cameras
    scene.camera = bpy.data.objects.new("view", scene.camera.data.copy())
    scene.collection.objects.link(scene.camera)
    for folder in ("rgb", "labels"):
        if folder == "labels":
            show_classes(scene, by)
        for number, (frame, pose) in enumerate(views):
            scene.frame_set(frame)
            scene.camera.matrix_world = pose
            scene.render.filepath = str(work / "views" / folder / f"{number:04d}")
            bpy.ops.render.render(write_still=True, scene=scene.name)
            done = (number + 1) / count
            print(f"\n{0.9 * done if folder == 'rgb' else 0.9 + 0.1 * done:.0%}| |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[-4]), sys.argv[-3], int(sys.argv[-2]), sys.argv[-1])
