"""Which packages and languages the sandbox has, for ``run_python``'s description."""
