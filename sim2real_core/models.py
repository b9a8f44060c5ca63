"""From a model's name to a translator."""

import re
from pathlib import Path

from pydantic import ValidationError

from sim2real_core import modelfile
from sim2real_core.devices import pick_device
from sim2real_core.errors import Sim2RealError
from sim2real_core.fddb.config import GeneratorConfig
from sim2real_core.fddb.generator import Generator
from sim2real_core.fddb.translator import FDDBTranslator
from sim2real_core.files import sha256
from sim2real_core.presets import PRESETS
from sim2real_core.translator import Translator

HUB_FILE = "model.safetensors"


def locate(model: str | Path) -> Path:
    """The file behind a preset's name, a path or a hub id."""
    if model in PRESETS:
        return PRESETS[str(model)]
    path = Path(model).expanduser()
    if path.is_file():
        return path
    is_hub_id = isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model)
    # A mistyped local path must not be sent to the hub.
    if not is_hub_id or path.suffix == ".safetensors" or path.parent.is_dir():
        raise Sim2RealError(f"{model}: no such model file, and not a preset ({', '.join(PRESETS)})")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(str(model), HUB_FILE))
    except (OSError, ValueError) as error:
        raise Sim2RealError(f"{model}: no such file, and the hub did not give {HUB_FILE}: {error}") from None


def load_translator(model: str | Path, device: str | None, compile: bool) -> Translator:
    path = locate(model)
    header, tensors = modelfile.read(path)
    if header.kind != "fddb":
        raise Sim2RealError(f"{path}: holds a {header.kind!r}, which is not a model that this release can run")
    if not header.training.get("steps"):
        raise Sim2RealError(f"{path}: this model was never trained")
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise Sim2RealError(f"{path}: its weights are not finite")
    try:
        generator = Generator(GeneratorConfig.model_validate(header.config))
        generator.load_state_dict(tensors)
    except ValidationError as error:
        raise Sim2RealError(f"{path}: bad configuration ({modelfile.explain(error)})") from None
    except RuntimeError as error:
        raise Sim2RealError(f"{path}: the weights do not fit the configuration ({error})") from None
    return FDDBTranslator(generator, pick_device(device), sha256(path), compile)
