import blenderproc as bproc  # BlenderProc insists on being the first import

# isort: split
import sys

import numpy as np

from blender_addon.blenderproc import translate_colors

bproc.init()
bproc.object.create_primitive("PLANE", scale=[9, 9, 1], location=[0, 0, -1]).set_cp("category_id", 0)
for category, (shape, x) in enumerate([("MONKEY", -1.3), ("CONE", 1.3)], 1):
    thing = bproc.object.create_primitive(shape, location=[x, 0, 0])
    thing.set_cp("category_id", category)
    thing.new_material(shape).set_principled_shader_value("Base Color", [0.8 / category, 0.2 * category, 0.1, 1])
light = bproc.types.Light()
light.set_location([2, -4, 5])
light.set_energy(1200)
for eye in np.array([[0, -8, 3], [4, -7, 2]]):
    bproc.camera.add_camera_pose(bproc.math.build_transformation_mat(eye, bproc.camera.rotation_from_forward_vec(-eye)))
bproc.camera.set_resolution(320, 240)
bproc.renderer.set_max_amount_of_samples(8)
bproc.renderer.set_denoiser(None)
bproc.renderer.enable_segmentation_output(map_by=["category_id", "instance", "name"])

data = bproc.renderer.render()
translate_colors(data)  # the one added line
bproc.writer.write_coco_annotations(
    sys.argv[-1], data["instance_segmaps"], data["instance_attribute_maps"], data["colors"], color_file_format="PNG"
)
