"""A stand-in for CARLA's server, for tests and first steps. The real client connects to it. It is not Unreal."""
