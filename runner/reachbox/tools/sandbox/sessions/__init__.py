"""The named sessions of ``run_python``. Each is private to its workspace, and is asleep or awake in one process."""
