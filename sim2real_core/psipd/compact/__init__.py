"""The real-time backbone: one causal step, in pixels."""
