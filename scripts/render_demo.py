"""Renders the demo's pictures and labels. Run with Blender's Python: `python scripts/render_demo.py OUT_DIR`."""

import math
import sys
from pathlib import Path

import bpy
from mathutils import Vector

VIEWS = [(3.4, -4.2, 2.6), (-3.6, -3.4, 3.4), (0.6, -4.6, 1.3)]
OBJECTS = [  # shape, position, size, colour, roughness
    ("monkey", (0, 0, 0.52), 0.7, (0.75, 0.28, 0.05), 0.35),
    ("uv_sphere", (1.35, -0.5, 0.42), 0.42, (0.6, 0.03, 0.03), 0.2),
    ("cylinder", (-1.35, 0.3, 0.48), 0.48, (0.05, 0.16, 0.55), 0.3),
    ("torus", (-0.5, -1.25, 0.12), 0.48, (0.85, 0.62, 0.04), 0.3),
    ("cone", (1.0, 1.1, 0.6), 0.6, (0.07, 0.4, 0.12), 0.5),
    ("cube", (0.65, -1.5, 0.22), 0.22, (0.8, 0.8, 0.76), 0.6),
]


def paint(thing: bpy.types.Object, colour: tuple[float, ...], roughness: float) -> bpy.types.NodeTree:
    thing.active_material = bpy.data.materials.new(thing.name)
    tree = thing.active_material.node_tree
    tree.nodes["Principled BSDF"].inputs["Base Color"].default_value = (*colour, 1)
    tree.nodes["Principled BSDF"].inputs["Roughness"].default_value = roughness
    return tree


def build() -> None:
    bpy.data.objects.remove(bpy.data.objects["Cube"])
    bpy.ops.mesh.primitive_plane_add(size=60)
    tree = paint(bpy.context.object, (0.4, 0.3, 0.2), 0.55)
    planks = tree.nodes.new("ShaderNodeTexBrick")
    for name, value in {
        "Color1": (0.42, 0.29, 0.17, 1),
        "Color2": (0.28, 0.18, 0.1, 1),
        "Scale": 30,
        "Mortar Size": 0.004,
    }.items():
        planks.inputs[name].default_value = value
    planks.inputs["Brick Width"].default_value = 1.5
    tree.links.new(planks.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    for index, (shape, position, size, colour, roughness) in enumerate(OBJECTS, 1):
        getattr(bpy.ops.mesh, f"primitive_{shape}_add")(location=position)
        thing = bpy.context.object
        thing.scale, thing.pass_index = (size,) * 3, index
        if shape == "monkey":
            thing.modifiers.new("smooth", "SUBSURF")
            thing.rotation_euler = (math.radians(-15), 0, math.radians(10))
        else:
            thing.modifiers.new("edges", "BEVEL").width = 0.04
        bpy.ops.object.shade_smooth_by_angle()
        paint(thing, colour, roughness)
    bpy.data.objects["Light"].location = (2.5, -3, 5)
    bpy.data.lights["Light"].shadow_soft_size = 1.0
    bpy.context.scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.45, 0.47, 0.5, 1)


def render(scene: bpy.types.Scene, folder: Path) -> None:
    for number, position in enumerate(VIEWS):
        scene.camera.location = position
        scene.camera.rotation_euler = (Vector(position) - Vector((0, -0.1, 0.3))).to_track_quat("Z", "Y").to_euler()
        scene.render.filepath = str(folder / str(number))
        bpy.ops.render.render(write_still=True)


def main(out: Path) -> None:
    scene = bpy.context.scene
    build()
    scene.render.engine, scene.cycles.samples = "CYCLES", 16
    scene.render.resolution_x, scene.render.resolution_y = 640, 480
    settings = scene.render.image_settings
    settings.file_format, settings.quality = "JPEG", 95
    for name in dir(scene.render):
        if name.startswith("use_stamp"):
            setattr(scene.render, name, False)
    render(scene, out / "rgb")

    for thing in scene.objects:  # each object glows with its index, which the raw view saves as it is
        if thing.type == "MESH":
            tree = paint(thing, (0, 0, 0), 1)
            glow = tree.nodes.new("ShaderNodeEmission")
            glow.inputs["Strength"].default_value = thing.pass_index / 255
            tree.links.new(glow.outputs[0], tree.nodes["Material Output"].inputs["Surface"])
    scene.world = None
    scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = 1, False, 0.01
    scene.view_settings.view_transform, scene.render.dither_intensity = "Raw", 0
    settings.file_format, settings.color_mode = "PNG", "BW"
    render(scene, out / "labels")


main(Path(sys.argv[-1]).absolute())
