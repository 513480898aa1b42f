"""One runner's cgroups, v1 or v2: a folder that it holds a lock on, and in it one for each container."""

import contextlib
import functools
import glob
import os
import time
from typing import Any

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.native import locked_folders
from reachbox_guest import layout, meters

ROOT = layout.CGROUPS
PREFIX = locked_folders.PREFIX
_V2_CONTROLLERS = ("cpu", "memory", "pids")
_PERIOD = 100_000
_FAVOUR = 16  # times the usual weight
DELEGATE_FIX = (
    "as root, put 'Delegate=cpu memory pids' under [Service] in /etc/systemd/system/user@.service.d/delegate.conf, "
    "run 'systemctl daemon-reload' and log in again"
)


def version() -> int:
    return 2 if os.path.exists(f"{ROOT}/cgroup.controllers") else 1


def own_folders() -> dict[str, str]:
    """This process's cgroup for each controller."""
    return folders_in(_read("/proc/self/cgroup"))


def folders_in(listing: str) -> dict[str, str]:
    """The folder for each controller, from the text of a process's ``cgroup`` file."""
    paths = {
        controller: path
        for _, names, path in (line.split(":", 2) for line in listing.splitlines())
        for controller in names.split(",")
    }
    if version() == 2:
        return dict.fromkeys(meters.V1_CONTROLLERS, os.path.normpath(f"{ROOT}/{paths['']}"))
    folders = {}
    for controller in meters.V1_CONTROLLERS:
        mount = os.path.realpath(f"{ROOT}/{controller}")
        if controller not in paths or not os.path.exists(f"{mount}/tasks"):
            raise Unavailable(
                f"the {controller} cgroup controller is not mounted under {ROOT}, so its limit cannot hold"
            )
        nested = os.path.normpath(f"{mount}/{paths[controller]}")
        folders[controller] = nested if os.path.isdir(nested) else mount  # in a container, the mount is the cgroup
    return folders


@functools.cache
def shown() -> dict[str, bool]:
    """The hierarchies that a container mounts, each named by its v1 controllers, and whether runs have cgroups in it.

    Each mount costs every run, so on v1 these are only the ones that hold limits. Java heeds none of them unless it
    also finds `cpuacct` and `cpuset` mounted.
    """
    if version() == 2:
        return {"": True}
    wanted = {"memory", "cpu", "pids", *(("cpuacct", "cpuset") if glob.glob("/usr/lib*/jvm/*") else ())}
    with open("/proc/self/cgroup") as file:
        hierarchies = {names: {*names.split(",")} for _, names, _ in (line.split(":", 2) for line in file)}
    return {names: not its.isdisjoint(meters.V1_CONTROLLERS) for names, its in hierarchies.items() if its & wanted}


class Tree:
    def __init__(self, in_own_scope: bool) -> None:
        self.version = version()
        parents = own_folders()
        if self.version == 2:
            parents = dict.fromkeys(parents, take_scope(parents["cpu"]) if in_own_scope else _delegated(parents["cpu"]))
        name = f"{PREFIX}{os.getpid()}-{os.urandom(4).hex()}"
        self._folders = {controller: f"{parent}/{name}" for controller, parent in parents.items()}
        self._count = 0
        try:
            self._locks = [locked_folders.claim(folder, _destroy) for folder in set(self._folders.values())]
            if self.version == 2:
                _enable_controllers(self._folders["cpu"])
        except OSError as error:
            self.remove()
            advice = "run as root, or use Docker" if os.geteuid() else "in a container, give it a writable cgroup"
            raise Unavailable(f"cannot make a cgroup in {error.filename}: {error.strerror}; {advice}") from None
        swap_file = "memory.swap.max" if self.version == 2 else "memory.memsw.limit_in_bytes"
        self._limits_swap = os.path.exists(f"{self._folders['memory']}/{swap_file}")

    def require_no_swap(self) -> None:
        if not self._limits_swap and meters.host_has_swap():
            raise Unavailable("this kernel cannot keep a run out of swap; boot with swapaccount=1, or run swapoff -a")

    def create(self, spec: dict[str, Any]) -> "Cgroup":
        self.require_no_swap()  # it can be turned on at any time
        self._count += 1
        cgroup = Cgroup(self.version, {name: f"{folder}/{self._count}" for name, folder in self._folders.items()})
        try:
            cgroup.make(limit_files(self.version, spec, self._limits_swap))
        except OSError:
            cgroup.remove()
            raise
        return cgroup

    def remove(self) -> None:
        for folder in set(self._folders.values()):
            _destroy(folder)


def limit_files(version: int, spec: dict[str, Any], limits_swap: bool) -> dict[str, object]:
    quota = round(spec["cpus"] * _PERIOD)
    if version == 2:
        swap = {"memory.swap.max": 0} if limits_swap else {}
        return {"memory.max": spec["memory"], **swap, "cpu.max": f"{quota} {_PERIOD}", "pids.max": spec["pids"]}
    swap = {"memory.memsw.limit_in_bytes": spec["memory"]} if limits_swap else {}
    return {"memory.limit_in_bytes": spec["memory"], **swap, "cpu.cfs_quota_us": quota, "pids.max": spec["pids"]}


class Cgroup:
    def __init__(self, version: int, folders: dict[str, str]) -> None:
        self._version, self._folders = version, folders
        self._distinct = set(folders.values())

    def make(self, settings: dict[str, object]) -> None:
        for folder in self._distinct:
            os.mkdir(folder)
        for name, value in settings.items():
            _write(meters.path(self._folders, name), value)

    def favour(self) -> None:
        name, usual = ("cpu.weight", 100) if self._version == 2 else ("cpu.shares", 1024)
        with contextlib.suppress(OSError):  # it only saves time
            _write(meters.path(self._folders, name), _FAVOUR * usual)

    def open_meters(self, sampled: bool = False) -> meters.Meters:
        return meters.Meters.open(self._version, self._folders, sampled)

    def open_entrances(self) -> list[int]:
        """A process joins by writing 0 to each. On v1, `tasks` spares it a machine-wide lock."""
        name = "cgroup.procs" if self._version == 2 else "tasks"
        return [os.open(f"{folder}/{name}", os.O_WRONLY) for folder in self._distinct]

    def ran_out_of_memory(self) -> bool:
        with contextlib.closing(self.open_meters()) as gauges:
            return bool(gauges.read("oom_kills"))

    def remove(self) -> bool:
        """False while the kernel has yet to let go of its processes."""
        self._distinct = {folder for folder in self._distinct if not _removed(folder)}
        return not self._distinct


def take_scope(scope: str, lender: str = "systemd", fix: str = DELEGATE_FIX) -> str:
    """A v2 cgroup can have processes or children with limits, not both. So step aside into a leaf."""
    missing = set(_V2_CONTROLLERS) - set(_read(f"{scope}/cgroup.controllers").split())
    if missing:
        raise Unavailable(f"{lender} does not delegate the {' and '.join(sorted(missing))} controller; {fix}")
    os.mkdir(f"{scope}/keeper")
    _write(f"{scope}/keeper/cgroup.procs", 0)
    _enable_controllers(scope)
    return scope


def _delegated(folder: str) -> str:
    """Without systemd: the nearest cgroup above that is ours to write and already hands the controllers down."""
    while folder.startswith(ROOT):
        handed_down = set(_read(f"{folder}/cgroup.subtree_control").split())
        if os.access(f"{folder}/cgroup.procs", os.W_OK) and handed_down.issuperset(_V2_CONTROLLERS):
            return folder
        folder = os.path.dirname(folder)
    raise Unavailable(
        "no cgroup with the cpu, memory and pids controllers is delegated to this user; log in through systemd "
        "(for a service account: loginctl enable-linger), or use Docker"
    )


def _enable_controllers(folder: str) -> None:
    _write(f"{folder}/cgroup.subtree_control", " ".join(f"+{name}" for name in _V2_CONTROLLERS))


def _destroy(folder: str) -> None:
    """Its processes are dead or dying: they go with the keeper that held its lock."""
    deadline = time.monotonic() + 2
    for inner, _, _ in os.walk(folder, topdown=False):
        while not _removed(inner) and time.monotonic() < deadline and os.access(os.path.dirname(inner), os.W_OK):
            time.sleep(0.002)


def _removed(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except FileNotFoundError:
        pass
    except OSError:
        return False
    return True


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} (writing {value})", path) from None
    finally:
        os.close(descriptor)
