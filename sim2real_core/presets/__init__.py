"""The models that ship in the package. Each has its model card beside it."""

from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.safetensors"))}
