"""The mounter: a child of the keeper that holds workspaces as folders, and mounts one at a waiting container's /work.

It is no template and runs no caller's code. The runner fills its folder through one stream (``writer``),
and a container's supervisor asks it for a mount by a layer's random name (``process``).

A second one holds the states of snapshots, and opens one through a read-only mount for the supervisor that names it.
"""
