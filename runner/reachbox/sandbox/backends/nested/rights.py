"""What a container needs, beyond a run's rights, to hold a keeper."""

CAPABILITIES = (
    "SYS_ADMIN",  # to make its own cgroups writable, and each template's namespaces and root
    "SETUID",  # these two, to leave root
    "SETGID",
    "KILL",  # to end templates and containers, which are another user's
)

# With any arguments. Templates need most of them too, inside their own user namespaces.
SYSTEM_CALLS = (
    *("clone", "unshare", "sethostname"),
    *("mount", "umount2", "pivot_root", "open_tree", "move_mount", "mount_setattr"),
)

# In the order in which to try them; an engine's default profile forbids every mount. Ubuntu 24.04 gives an unconfined
# process no capabilities in a user namespace, and ships the second for container tools, which need those.
APPARMOR_PROFILES = ("unconfined", "rootlesskit")
