"""Which files of the compositor's File Output nodes are colour images."""

from collections.abc import Iterator
from pathlib import Path

import bpy
from bpy.types import ImageFormatSettings, Node, NodeSocket, NodeTree, Scene

_COLOUR_PASSES = {"Image", "Combined", "Noisy Image"}


def _carries_image(
    socket: NodeSocket, groups: tuple[Node, ...], seen: set[tuple[NodeSocket, tuple[Node, ...]]]
) -> bool:
    """Whether the rendered image reaches an input through colour sockets. `groups` are the nodes it lies within."""
    if (socket, groups) in seen:
        return False
    seen.add((socket, groups))
    for link in socket.links:
        node, output, within = link.from_node, link.from_socket, groups
        if link.is_muted or output.type != "RGBA":
            continue
        if node.mute:
            inputs = [inner.from_socket for inner in node.internal_links if inner.to_socket == output]
        elif node.type == "R_LAYERS":
            if output.identifier in _COLOUR_PASSES:
                return True
            inputs = []
        elif node.type == "GROUP_INPUT" and groups:
            inputs, within = [s for s in groups[-1].inputs if s.identifier == output.identifier], groups[:-1]
        elif node.type == "GROUP" and node.node_tree:
            ends = [end for end in node.node_tree.nodes if end.type == "GROUP_OUTPUT" and end.is_active_output]
            inputs = [s for end in ends for s in end.inputs if s.identifier == output.identifier]
            within = (*groups, node)
        elif node.type.startswith("CRYPTOMATTE") and output.name != "Image":
            inputs = []
        else:
            inputs = [s for s in node.inputs if s.type == "RGBA"]
        if any(_carries_image(source, within, seen) for source in inputs):
            return True
    return False


def _output_nodes(tree: NodeTree, groups: tuple[Node, ...] = ()) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    for node in tree.nodes:
        if node.type == "OUTPUT_FILE" and not node.mute:
            yield node, groups
        elif node.type == "GROUP" and node.node_tree and not node.mute:
            yield from _output_nodes(node.node_tree, (*groups, node))


def colour_outputs(scene: Scene) -> Iterator[tuple[str, str, ImageFormatSettings]]:
    """Each colour slot's node name, path pattern and format. Multilayer files are for data, and are left alone."""
    modern = bpy.app.version >= (5, 0)
    tree = scene.compositing_node_group if modern else scene.use_nodes and scene.node_tree
    if not (tree and scene.render.use_compositing):
        return
    for node, groups in _output_nodes(tree):
        if node.format.file_format == "OPEN_EXR_MULTILAYER":
            continue
        for socket, slot in zip(node.inputs, node.file_output_items if modern else node.file_slots, strict=False):
            if socket.type == "RGBA" and _carries_image(socket, groups, set()):
                folder, name = (node.directory, node.file_name + slot.name) if modern else (node.base_path, slot.path)
                own_format = slot.override_node_format if modern else not slot.use_node_format
                pattern = f"{Path(bpy.path.abspath(folder))}/{name}"
                yield node.name, pattern, slot.format if own_format else node.format
