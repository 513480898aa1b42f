"""The container's ``pip``. It reaches no index: the host decides what may be added, and sends the files."""

VERSION = "0+reachbox"
