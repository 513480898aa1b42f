"""The keeper: a small process beside the runner that owns its cgroups and templates.

It takes container set-up off the runner's event loop, is the only process to enter a delegated systemd scope, and
outlives a killed runner just long enough to clean up. It never sees a run's code, files or output.

The runner asks for a container with a spec and two sockets: the channel, which goes on to the supervisor, and a
lifeline. When the runner closes the lifeline, the container is killed. If it only stops sending, it gets an autopsy.
"""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.native import cgroups, launch
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from reachbox.sandbox.backends.native.masks import InstallWatcher
from reachbox.sandbox.backends.native.mounter.process import Mounter, enter_user_namespace
from reachbox.sandbox.backends.native.templates import TemplateProcess, Templates
from reachbox_guest import layout, overlay, syscalls

READY = b"ready"
_FEWEST_FILES = 256  # the guest keeps its socket to a script at descriptor 200
OUT_OF_MEMORY = b"out of memory"
_SECONDS_BETWEEN_SWEEPS = 0.25


class FilterCompiler(Protocol):
    def number(self, name: str) -> int: ...

    def compile(self) -> bytes: ...


class _KeptContainer:
    def __init__(self, spec: dict[str, Any], channel: int, lifeline: int) -> None:
        self.spec, self.channel, self.lifeline = spec, channel, lifeline
        self.cgroup: cgroups.Cgroup | None = None
        self.process: int | None = None  # a pidfd
        self.alive = self.wanted = True
        self.verdict = b""


class Keeper:
    def __init__(self, runner: socket.socket, tree: cgroups.Tree, setup: bytes) -> None:
        self._runner, self._tree, self._setup = runner, tree, setup
        self._view: dict[str, Any] = {}
        self._templates = Templates(self._launch, self._fork)
        self._next_sweep: float | None = None
        self._cgroups: dict[int, cgroups.Cgroup] = {}  # of living containers, by the runner's number
        self._lingering: list[cgroups.Cgroup] = []
        self._sources: dict[str, Any] = {}
        self._mounters: dict[str, Mounter] = {}  # by the field of a spec that asks for it
        self._watcher = InstallWatcher()
        self._poll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}

    def serve(self, runner_pid: int) -> None:
        self._watch(self._runner.fileno(), self._take_request)
        # The socket alone would not do: children that the runner forked keep it open.
        self._watch(syscalls.pidfd_open(runner_pid), sys.exit)
        signals, ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        signal.signal(signal.SIGIO, lambda *_: None)
        self._watch(signals, partial(self._follow_host, signals))
        try:
            while True:
                # One event at a time: handling it may close a descriptor, and open another with the same number.
                patience = 0.01 if self._lingering else _SECONDS_BETWEEN_SWEEPS if self._next_sweep else -1
                for descriptor, _ in self._poll.poll(patience, maxevents=1):
                    self._handlers[descriptor]()
                if self._next_sweep and time.monotonic() >= self._next_sweep:
                    self._sweep()
                self._lingering = [cgroup for cgroup in self._lingering if not cgroup.remove()]
        finally:
            signal.signal(signal.SIGIO, signal.SIG_IGN)  # Python restores the default as it exits, which kills
            roots = [template.pid for template in self._templates.all if template.pid]
            for pid in roots:
                os.kill(pid, signal.SIGKILL)
            for pid in roots:
                os.waitpid(pid, 0)
            for mounter in self._mounters.values():
                mounter.stop()

    def _take_request(self) -> None:
        message, descriptors, _, _ = socket.recv_fds(self._runner, 2**16, 2)
        if not message:
            sys.exit()
        if not descriptors:
            if "favour" not in (told := json.loads(message)):
                self._view = told
            elif cgroup := self._cgroups.get(told["favour"]):
                cgroup.favour()
            return
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if len(descriptors) == 1:
            if "mounter" in (told := json.loads(message)):
                self._start_mounter(descriptors[0], told["mounter"])
            else:  # a ping
                os.close(descriptors[0])
            return
        container = _KeptContainer(json.loads(message), *descriptors)
        self._watch(container.lifeline, partial(self._release, container))
        try:
            template = self._template_for(container.spec)
        except OSError as error:
            self._refuse(container, f"cannot start a template: {error}")
            return
        template.queued.append(container)
        self._advance(template)

    def _start_mounter(self, stream: int, kinds: list[str]) -> None:
        """Should it die, so does the keeper: no container may outlive the lock on the files that it has mounted."""
        if (use := "mapped" if overlay.ONE_FILE in kinds else "overlay") in self._mounters:
            os.close(stream)
        else:
            self._mounters[use] = Mounter(stream, self._view["store"], kinds)
            self._watch(self._mounters[use].control.fileno(), sys.exit)

    def _template_for(self, spec: dict[str, Any]) -> TemplateProcess:
        if spec["sources"] != self._sources:  # the data folder or a mount was replaced
            self._sources = spec["sources"]
            self._templates.forget()
        return self._templates.for_spec(spec, self._view["template_life"])

    def _launch(self, spec: dict[str, Any]) -> TemplateProcess:
        masks = self._watcher.masks(self._view, spec)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            template = TemplateProcess(ours, spec, pid=launch.template(self._view, spec, masks, theirs))
        with contextlib.suppress(OSError):  # it has failed already, and is about to say why
            ours.send(self._setup)
        self._watch(ours.fileno(), partial(self._hear, template))
        return template

    def _fork(self, parent: TemplateProcess, spec: dict[str, Any]) -> TemplateProcess:
        """A parent that is still loading reads the message when it is ready."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, contextlib.suppress(OSError):  # its socket then closes at once, as if it had died
            parent.control.setblocking(False)
            try:
                socket.send_fds(parent.control, [layout.GROW + spec["template"].encode()], [theirs.fileno()])
            finally:
                parent.control.setblocking(True)
        self._watch(ours.fileno(), partial(self._hear, template := TemplateProcess(ours, spec, parent.root)))
        return template

    def _follow_host(self, signals: int) -> None:
        """What was just installed is hidden at once, from containers that are waiting or at work too."""
        os.read(signals, 2**16)
        for template in self._templates.all:
            template.outdated = True
            self._update_masks(template)

    def _update_masks(self, template: TemplateProcess) -> None:
        if template.outdated and template.mask_folder is not None:
            for mask in self._watcher.masks(self._view, template.spec).values():
                with contextlib.suppress(OSError):  # it could not be written before either, so no overlay uses it
                    mask.write(template.mask_folder)

    def _advance(self, template: TemplateProcess) -> None:
        """A template clones one container at a time."""
        while template.ready and template.queued and not template.cloning:
            container = template.queued.popleft()
            try:
                self._send_for_cloning(container, template)
            except (OSError, Unavailable) as error:
                self._refuse(container, str(error))

    def _send_for_cloning(self, container: _KeptContainer, template: TemplateProcess) -> None:
        container.cgroup = self._cgroups[container.spec["number"]] = self._tree.create(container.spec)
        with contextlib.ExitStack() as opened:
            gauges = opened.enter_context(contextlib.closing(container.cgroup.open_meters(container.spec["sampled"])))
            entrances = container.cgroup.open_entrances()
            for descriptor in entrances:
                opened.callback(os.close, descriptor)
            request = {"version": gauges.version, "meters": [*gauges.descriptors]}
            shape = "tmp", "work", "home", "overlay", "mapped", "user_home"
            request |= {name: container.spec[name] for name in shape}
            descriptors = [container.channel, container.lifeline, *gauges.descriptors.values(), *entrances]
            for use in filter(container.spec.get, ("overlay", "mapped")):
                if use not in self._mounters:
                    raise Unavailable("the process that mounts workspaces and snapshots has ended")
                descriptors.append(self._mounters[use].connect())
                opened.callback(os.close, descriptors[-1])
            socket.send_fds(template.control, [json.dumps(request).encode()], descriptors)
        template.cloning = container
        template.clones += 1

    def _hear(self, template: TemplateProcess) -> None:
        try:
            message, descriptors, _, _ = socket.recv_fds(template.control, 4096, 1)
        except OSError:
            return  # it exited with our message unread; what it said last comes next
        container = template.cloning
        if message == READY:
            template.ready, template.used = True, time.monotonic()
            self._sweep_soon()
        elif message == launch.MASKS:
            os.set_inheritable(descriptors[0], False)
            template.mask_folder = descriptors[0]
            self._update_masks(template)
        elif container and descriptors:
            os.set_inheritable(descriptors[0], False)
            os.close(container.channel)
            template.cloning, container.process = None, descriptors[0]
            template.living.add(container)
            template.root.living.add(container)
            self._watch(container.process, partial(self._bury, container, template))
            if not container.wanted:
                _kill(container)
        elif container and message:
            template.cloning = None
            self._refuse(container, message.decode(errors="replace"))
        else:
            self._dismiss(template, message.decode(errors="replace") or "its template died")
            return
        self._advance(template)

    def _release(self, container: _KeptContainer) -> None:
        self._unwatch(container.lifeline)
        container.wanted = False
        if container.alive:
            _kill(container)
        else:
            _report(container)

    def _bury(self, container: _KeptContainer, template: TemplateProcess) -> None:
        assert container.process is not None and container.cgroup
        self._unwatch(container.process)
        os.close(container.process)
        template.living.remove(container)
        template.root.living.discard(container)
        template.used = time.monotonic()
        if not _has_hung_up(container.lifeline) and container.cgroup.ran_out_of_memory():
            container.verdict = OUT_OF_MEMORY
        self._finish(container)
        self._sweep_soon()

    def _sweep_soon(self) -> None:
        self._next_sweep = self._next_sweep or time.monotonic() + _SECONDS_BETWEEN_SWEEPS

    def _sweep(self) -> None:
        self._next_sweep = None
        for template, seconds in [*self._templates.unneeded()]:
            if seconds <= 0:
                self._dismiss(template, "")
            self._sweep_soon()

    def _refuse(self, container: _KeptContainer, cause: str) -> None:
        os.close(container.channel)
        container.verdict = cause.encode(errors="replace")
        self._finish(container)

    def _finish(self, container: _KeptContainer) -> None:
        container.alive = False
        if container.cgroup:
            self._lingering.append(self._cgroups.pop(container.spec["number"]))
        if not container.wanted:
            _report(container)

    def _dismiss(self, template: TemplateProcess, cause: str) -> None:
        self._unwatch(template.control.fileno())
        template.control.close()
        if template.mask_folder is not None:
            os.close(template.mask_folder)
        if template.pid:  # any other exits when its socket closes
            os.kill(template.pid, signal.SIGKILL)
            os.waitpid(template.pid, 0)
        self._templates.remove(template)
        self._sweep_soon()
        for container in filter(None, (template.cloning, *template.queued)):
            self._refuse(container, cause)

    def _watch(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.EPOLLIN)

    def _unwatch(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        del self._handlers[descriptor]


def _kill(container: _KeptContainer) -> None:
    if container.process is not None:
        with contextlib.suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(container.process, signal.SIGKILL)


def _has_hung_up(lifeline: int) -> bool:
    poll = select.poll()
    poll.register(lifeline, select.POLLHUP)
    return bool(poll.poll(0))


def _report(container: _KeptContainer) -> None:
    with socket.socket(fileno=container.lifeline) as lifeline, contextlib.suppress(OSError):
        lifeline.send(b"!" + container.verdict, socket.MSG_DONTWAIT)


def main() -> None:
    """Arguments: the runner's pid, and whether this process has a systemd scope to itself. The socket is stdin."""
    runner = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    run(runner, int(sys.argv[1]), in_own_scope=sys.argv[2] == "scope")


def run(
    runner: socket.socket, runner_pid: int, *, in_own_scope: bool, compiler: Callable[[], FilterCompiler] = Libseccomp
) -> None:
    """Serve a runner until it hangs up or ends. If this host cannot run containers, say why on its socket instead."""
    os.umask(0o022)  # a run reads its limits in the cgroups that this process makes
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        if most_files < _FEWEST_FILES:
            raise Unavailable(f"the hard limit of open files is {most_files}; raise it to {_FEWEST_FILES} or more")
        library = compiler()
        syscalls.numbers.update({name: library.number(name) for name in syscalls.UNWRAPPED})
        setup = {"numbers": syscalls.numbers, "seccomp": library.compile().hex(), "hierarchies": cgroups.shown()}
        launch.probe()
        enter_user_namespace()
        tree = cgroups.Tree(in_own_scope)
    except (Unavailable, OSError) as error:
        runner.send(str(error).encode(errors="replace"))
        return
    try:
        tree.require_no_swap()
        with contextlib.suppress(ConnectionError, ProcessLookupError):
            runner.send(READY)
            Keeper(runner, tree, json.dumps(setup).encode()).serve(runner_pid)
    except Unavailable as error:
        runner.send(str(error).encode())
    finally:
        tree.remove()
