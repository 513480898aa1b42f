"""A keeper's templates: which one serves a spec, which one a new one is forked from, and which are no longer needed.

A root is launched bare, and is the first process of a namespace. Every other template is a fork of a leaner one in that
namespace, so it shares the root's hash seed and cannot outlive it.
"""

import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from reachbox_guest import layout

_SECONDS_UNUSED = 2  # the runner keeps a container waiting from each template that it wants
_ROOTS_KEPT = 4

Spec = dict[str, Any]
Key = tuple[str, int, str | None]


class TemplateProcess:
    def __init__(self, control: socket.socket, spec: Spec, root: "TemplateProcess | None" = None, pid: int = 0) -> None:
        self.control, self.spec, self.root, self.pid = control, spec, root or self, pid  # only a root has its pid here
        self.key = _key(spec)
        self.steps = frozenset(spec["template"].split()) - {layout.FINISHED}
        self.mask_folder: int | None = None
        self.outdated = False  # something was installed on the host since it started
        self.born = self.used = time.monotonic()
        self.clones, self.ready = 0, False
        self.queued: deque[Any] = deque()
        self.cloning: Any = None
        self.living: set[Any] = set()
        self.successor: TemplateProcess | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.living or self.queued or self.cloning)

    def is_worn(self, seconds: float, clones: int) -> bool:
        return self.root.outdated or self.clones >= clones or time.monotonic() - self.root.born > seconds


class Templates:
    def __init__(
        self, launch: Callable[[Spec], TemplateProcess], fork: Callable[[TemplateProcess, Spec], TemplateProcess]
    ) -> None:
        self._launch, self._fork = launch, fork
        self._current: dict[Key, TemplateProcess] = {}  # the one last used comes last
        self.all: set[TemplateProcess] = set()

    def for_spec(self, spec: Spec, life: tuple[float, int]) -> TemplateProcess:
        """One that is worn goes on serving until its successor is ready."""
        template = self._use(_key(spec)) or self._make(spec)
        self._current[template.key] = template
        if template.is_worn(*life) and not template.successor:
            root = self._root(spec)
            if not root.successor and (root is template.root or root.is_worn(*life)):
                root.successor = self._add(self._launch(root.spec))
            if template is not root:
                template.successor = self._make(spec, root.successor or root)
        return template

    def forget(self) -> None:
        """None of them will serve again."""
        self._current = {}

    def remove(self, template: TemplateProcess) -> None:
        self.all.remove(template)
        self._current = {key: other for key, other in self._current.items() if template not in (other, other.root)}
        for other in self.all:
            other.successor = None if other.successor is template else other.successor

    def unneeded(self) -> Iterator[tuple[TemplateProcess, float]]:
        """Each with the seconds until it may go."""
        roots = [template for template in self._current.values() if template is template.root][-_ROOTS_KEPT:]
        wanted = {template.key for template in (*roots, *(template for template in self.all if template.is_busy))}
        serving = {one for template in self._current.values() for one in (template, template.successor)}
        occupied = {template.root for template in self.all if template is not template.root}
        for template in self.all - occupied:
            if template.is_busy or (template in serving and template.key in wanted):
                continue
            yield template, template.used + _SECONDS_UNUSED * (template in serving) - time.monotonic()

    def _use(self, key: Key) -> TemplateProcess | None:
        template = self._current.pop(key, None)
        return template.successor if template and template.successor and template.successor.ready else template

    def _root(self, spec: Spec) -> TemplateProcess:
        key = _key(bare := spec | {"template": layout.BARE})
        root = self._current[key] = self._use(key) or self._add(self._launch(bare))
        return root

    def _make(self, spec: Spec, root: TemplateProcess | None = None) -> TemplateProcess:
        """Forked from the fullest one that has nothing else. ``root``: only its own descendants will do."""
        parent = root or self._root(spec)
        if not (steps := frozenset(spec["template"].split())):
            return parent
        for current in self._current.values():
            for other in filter(None, (current, current.successor)):
                is_kin = other.key[1:] == parent.key[1:] and root in (None, other.root)
                is_quick = other.ready or (layout.FINISHED not in other.spec["template"] and other is current)
                if is_kin and is_quick and other.steps <= steps and len(other.steps) > len(parent.steps):
                    parent = other
        return self._add(self._fork(parent, spec))

    def _add(self, template: TemplateProcess) -> TemplateProcess:
        self.all.add(template)
        return template


def _key(spec: Spec) -> Key:
    return spec["template"], spec["threads"], spec["layer"]
