"""What a model is told of the sandbox before a run."""

from collections.abc import Sequence

from reachbox.config.settings import SandboxSettings
from reachbox.units import format_size

PACKAGES = "pandas, numpy, matplotlib, seaborn, scipy, scikit-learn, pyarrow, openpyxl, xlrd, pillow, requests, httpx"


def surroundings(settings: SandboxSettings, hosts: Sequence[str], *, data: bool, out: bool) -> str:
    limits, own = settings.limits, settings.requirements or settings.image
    lines = [
        f"Packages: {'chosen by the operator; importlib.metadata lists them' if own else PACKAGES}. There is no pip.",
        f"Limits: {limits.timeout:g} s, {limits.describe('memory')} of memory, {limits.cpus:g} CPU.",
        f"The working folder, /work, is your workspace: its files last between calls, up to "
        f"{format_size(int(settings.workspace_quota))}. Variables last only in a session.",
        "The user's files are in /data, read-only." * data,
        "Files that you write in /work are also delivered to the user." * out,
        f"Network: only {', '.join(hosts)}." if hosts else "There is no network.",
        "Call your other tools in code with `from reach import tools; rows = tools.tool_name(arg=...)`: "
        f"it returns the whole data, uncut, or raises. At most {settings.calls} calls a run." * bool(settings.calls),
    ]
    return "\n".join(filter(None, lines))
