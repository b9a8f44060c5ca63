"""Whether a translation looks real, keeps its labels, holds steady and helps a model."""
