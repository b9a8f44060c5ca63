"""What the add-on adds to a 1080p frame beyond the model. Needs the environments of `scripts/setup tests`."""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import zmq
from common import ROOT, race
from PIL import Image

import sim2real_core

IN_BLENDER = """
import json, os, time, bpy, blender_addon
blender_addon.register()
scene, spent, began = bpy.context.scene, [], []
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 1, False
scene.render.filepath, scene.frame_end, scene.sim2real.enabled = os.getcwd() + "/", 9, True
for handlers in (bpy.app.handlers.render_pre, bpy.app.handlers.render_post):
    handlers.insert(0, lambda *_: began.append(time.perf_counter()))
    handlers.append(lambda *_: spent.append(time.perf_counter() - began[-1]))
bpy.ops.render.render(animation=True)
open("times.json", "w").write(json.dumps([pre + post for pre, post in zip(spent[::2], spent[1::2])]))
os._exit(0)
"""

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for package in Path(zmq.__file__).parents[1].glob("*zmq*"):
        (folder / package.name).symlink_to(package)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), name])}
    command = [ROOT / ".venv-blender5/bin/python", "-c", IN_BLENDER]
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    total = 1000 * statistics.median(json.loads((folder / "times.json").read_text())[1:])
    frame, translator = np.array(Image.open(folder / "0001.png")), sim2real_core.load()
    model = race({"model": lambda: translator(frame)}, 8)["model"]
print(f"1920×1080 RGBA PNG: add-on {total:.0f} ms a frame, model {model:.0f} ms, the rest {total - model:.0f} ms")
