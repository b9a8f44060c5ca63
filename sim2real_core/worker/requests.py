"""Turning an untrusted message into a checked request."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sim2real_core.controls import MAX_SIDE, Controls
from sim2real_core.data.layout import MEDIA_SUFFIXES
from sim2real_core.settings import explain
from sim2real_core.wire import protocol
from sim2real_core.wire.protocol import WorkerError

Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Array(_Strict):
    shape: Annotated[list[Annotated[int, Field(ge=1, le=MAX_SIDE)]], Field(min_length=2, max_length=3)]
    dtype: Literal[protocol.DTYPES]  # type: ignore[valid-type]


class Header(_Strict):
    version: int
    id: Count
    op: Literal["translate", "file", "upload", "status", "ping"]
    stream: Annotated[str, Field(max_length=128, pattern=r"^\P{Cc}*$")] = "default"
    frame: Count = 0
    model: Annotated[str, Field(max_length=128)] | None = None
    strength: float = 1.0
    seed: int = 0
    edit_only: bool = False
    bgr: bool = False
    relight: bool | None = None
    cutoff: float | None = None
    look: Annotated[dict[str, float], Field(max_length=256)] | None = None
    image: Array | None = None
    mask: Array | None = None
    suffix: str | None = None


@dataclass(eq=False)
class Request:
    client: bytes
    header: Header
    controls: Controls
    buffers: list[Any]
    """For `translate`, the image and perhaps the mask as arrays. Otherwise the bytes that came."""
    size: int
    arrived: float = field(default_factory=monotonic)


def parse(client: bytes, fields: dict[str, Any], buffers: list[memoryview], limit: int) -> Request:
    protocol.check_version(fields)
    try:
        header = Header.model_validate(fields)
    except ValidationError as error:
        raise WorkerError(explain(error)[:1000]) from None
    size = sum(len(buffer) for buffer in buffers)
    protocol.check_length(size, min(limit, protocol.MAX_MODEL_BYTES) if header.op == "upload" else limit)
    expected = {"translate": 1 + bool(header.mask), "file": 1, "upload": 1}.get(header.op, 0)
    if len(buffers) != expected:
        raise WorkerError(f"{header.op} takes {expected} buffers, not {len(buffers)}")
    if header.op == "file" and header.suffix not in MEDIA_SUFFIXES:
        raise WorkerError(f"only these files can be translated: {' '.join(sorted(MEDIA_SUFFIXES))}")
    controls = Controls(
        header.strength, header.seed, header.edit_only, header.look or {}, header.relight, header.cutoff
    )
    if header.op != "translate":
        return Request(client, header, controls, buffers, size)
    if header.image is None:
        raise WorkerError("translate needs an image")
    described = zip((header.image, header.mask), buffers, strict=False)
    arrays: list[np.ndarray] = [protocol.unpack_array(dict(array), buffer) for array, buffer in described if array]
    return Request(client, header, controls, arrays, size)
