# For filling the cache volume, as a worker's first start would.
services:
  worker:
    network_mode: host
