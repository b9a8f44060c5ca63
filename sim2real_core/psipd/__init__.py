"""ψ-PD: wavelet phase diffusion. Equation numbers are those of its paper."""

from sim2real_core.psipd.noise import fourier_noise, structured_noise

__all__ = ["fourier_noise", "structured_noise"]
