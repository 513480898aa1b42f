"""What a model is told of the sandbox before a run."""

from collections.abc import Sequence

from reachbox.config.settings import SandboxSettings
from reachbox.tools.sandbox.contents.inventory import Contents
from reachbox.tools.sandbox.specs import longest_timeout
from reachbox.units import format_size

MOST_PACKAGES = 80


def surroundings(settings: SandboxSettings, hosts: Sequence[str], contents: Contents, *, data: bool, out: bool) -> str:
    limits, longest = settings.limits, longest_timeout(settings)
    time = f"{limits.timeout:g} s" + f" (up to {longest:g} s with `timeout`)" * (longest > limits.timeout)
    lines = [
        f"Packages: {_listed(contents.packages)}.",
        f"`%pip install NAME` adds any of these, to a session too, and it stays for later calls: "
        f"{', '.join(settings.packages)}. Nothing else can be installed."
        if settings.packages
        else "No other package can be installed.",
        "display(), !command and %magics work as in a notebook." * ("ipython" in contents.packages),
        "A plotly figure that you show becomes an HTML file, with no image." * ("plotly" in contents.packages),
        f"`lang` may also be {' or '.join(contents.languages)}." * bool(contents.languages),
        f"Limits: {time}, {limits.describe('memory')} of memory, {limits.cpus:g} CPU.",
        f"The working folder, /work, is your workspace: its files last between calls, up to "
        f"{format_size(int(settings.workspace_quota))}. Variables last only in a session.",
        "The user's files are in /data, read-only." * data,
        "Files that you write in /work are also delivered to the user." * out,
        f"Network: only {', '.join(hosts)}." if hosts else "There is no network.",
        "Call your other tools in code with `from reach import tools; rows = tools.tool_name(arg=...)`: "
        f"it returns the whole data, uncut, or raises. At most {settings.calls} calls a run." * bool(settings.calls),
    ]
    return "\n".join(filter(None, lines))


def _listed(names: list[str]) -> str:
    if not names:
        return "chosen by the operator; `%pip list` shows them"
    rest = len(names) - MOST_PACKAGES
    return ", ".join(names[:MOST_PACKAGES]) + f", and {rest} more that `%pip list` shows" * (rest > 0)
