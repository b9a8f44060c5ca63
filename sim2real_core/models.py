"""From a model's name to a translator."""

import re
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from sim2real_core import modelfile
from sim2real_core.devices import pick_device
from sim2real_core.errors import Sim2RealError
from sim2real_core.files import sha256
from sim2real_core.presets import PRESETS
from sim2real_core.psipd.large.options import RELEASED, Options
from sim2real_core.settings import explain
from sim2real_core.translator import Translator

HUB_FILE = "model.safetensors"
Weights = dict[str, torch.Tensor]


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
        raise Sim2RealError(f"{model}: no such model file, and not a preset ({', '.join([*PRESETS, *RELEASED])})")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(str(model), HUB_FILE))
    except (OSError, ValueError) as error:
        raise Sim2RealError(f"{model}: no such file, and the hub did not give {HUB_FILE}: {error}") from None


def kind_of(model: str | Path) -> str:
    return str(model) if model in RELEASED else modelfile.read_header(locate(model)).kind


def _fddb(config: dict[str, Any], tensors: Weights, device: torch.device, digest: str, compile: bool) -> Translator:
    from sim2real_core.fddb.config import GeneratorConfig
    from sim2real_core.fddb.generator import Generator
    from sim2real_core.fddb.translator import FDDBTranslator

    generator = Generator(GeneratorConfig.model_validate(config))
    generator.load_state_dict(tensors)
    return FDDBTranslator(generator, device, digest, compile)


def _compact(config: dict[str, Any], tensors: Weights, device: torch.device, digest: str, compile: bool) -> Translator:
    from sim2real_core.psipd.compact.backbone import Compact, CompactConfig
    from sim2real_core.psipd.compact.translator import CompactTranslator

    backbone = Compact(CompactConfig.model_validate(config))
    backbone.load_state_dict(tensors)
    return CompactTranslator(backbone, device, digest, compile)


_BUILDERS = {"fddb": _fddb, "psipd-compact": _compact}


def _large(
    kind: str, options: dict[str, Any], own: tuple[Path, Weights] | None, device: torch.device, compile: bool
) -> Translator:
    checked = Options.model_validate(options)
    from sim2real_core.psipd.large.loading import load

    return load(RELEASED[kind], checked, own, device, compile)


def _from_file(path: Path, device: torch.device, compile: bool, options: dict[str, Any]) -> Translator:
    header, tensors = modelfile.read(path)
    if header.kind not in _BUILDERS | RELEASED:
        raise Sim2RealError(f"{path}: holds a {header.kind!r}, which is not a model that this release can run")
    if not header.training.get("steps"):
        raise Sim2RealError(f"{path}: this model was never trained")
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise Sim2RealError(f"{path}: its weights are not finite")
    if header.kind in RELEASED:
        return _large(header.kind, header.config | options, (path, tensors), device, compile)
    if options:
        raise Sim2RealError(f"{path}: takes no {next(iter(options))}, which is for FLUX and Wan")
    try:
        return _BUILDERS[header.kind](header.config, tensors, device, sha256(path), compile)
    except RuntimeError as error:
        raise Sim2RealError(f"{path}: the weights do not fit the configuration ({error})") from None


def load_translator(model: str | Path, device: str | None, compile: bool, options: dict[str, Any]) -> Translator:
    try:
        if model in RELEASED:
            return _large(str(model), options, None, pick_device(device), compile)
        return _from_file(locate(model), pick_device(device), compile, options)
    except ValidationError as error:
        raise Sim2RealError(f"{model}: bad configuration ({explain(error)})") from None
