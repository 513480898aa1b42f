"""The outer container's own folders, which no run sees."""

VOLUME = "/var/lib/reachbox"  # on the engine's disk, and removed with the container
IMAGE = f"{VOLUME}/image"  # the image's filesystem, without what the engine mounts on it
LAYERS = f"{VOLUME}/layers"
STORE = f"{VOLUME}/store"  # the keeper's own
