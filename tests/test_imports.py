"""Which part may import what."""

import ast
import sys

import pytest
from support import ROOT

CLIENT = {"sim2real_core", "sim2real_core.errors", "sim2real_core.masks", "sim2real_core.wire", "numpy", "zmq"}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def packages(folder):
    parts = (name.split(".") for name in imports(folder))
    return {".".join(part[: 2 if part[0] == "sim2real_core" else 1]) for part in parts} - sys.stdlib_module_names


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("sim2real_core/wire", CLIENT),
        ("blender_addon", CLIENT | {"bpy", "mathutils", "sim2real_core.files"}),
        ("carla_bridge", CLIENT | {"carla", "carla_bridge", "msgpack", "sim2real_core.files"}),
    ],
)
def test_hosts_need_only_the_client(folder, allowed):
    assert "sim2real_core.wire" in packages(folder) <= allowed


def test_the_core_knows_no_host():
    assert not packages("sim2real_core") & {"bpy", "carla", "blender_addon", "carla_bridge"}
