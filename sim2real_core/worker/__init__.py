"""`sim2real serve`: one process that translates for many clients."""
