"""What a container needs, beyond a run's rights, to hold a keeper."""

CAPABILITIES = (
    "SYS_ADMIN",  # to make its own cgroups writable, and each template's namespaces and root
    "SETUID",  # these two, to leave root
    "SETGID",
    "KILL",  # to end templates and containers, which are another user's
    "SYS_CHROOT",  # for the mounter to enter a container's mount namespace
    "DAC_OVERRIDE",  # an overlay works with its mounter's rights, in a folder that it makes with none for anyone
)

# With any arguments. Templates need most of them too, inside their own user namespaces.
SYSTEM_CALLS = (
    *("clone", "unshare", "setns", "sethostname"),
    *("mount", "umount2", "pivot_root", "open_tree", "move_mount", "mount_setattr"),
)

# In the order in which to try them; an engine's default profile forbids every mount. Ubuntu 24.04 gives an unconfined
# process no capabilities in a user namespace, and ships the second for container tools, which need those.
APPARMOR_PROFILES = ("unconfined", "rootlesskit")
