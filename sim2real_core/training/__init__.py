"""What every trainer shares: images in memory, the loop, checkpoints and recipes."""
