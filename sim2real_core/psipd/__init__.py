"""ψ-PD: wavelet phase diffusion. Equation numbers are those of its paper."""

from importlib import import_module
from typing import Any

__all__ = ["fourier_noise", "structured_noise"]


def __getattr__(name: str) -> Any:
    """The noise's filters load on first use, so that running FD-DB does not wait for them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.noise"), name)
