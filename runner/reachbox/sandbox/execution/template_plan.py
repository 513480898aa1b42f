"""Plans which templates exist, by what runs ask for. It starts nothing itself.

Most scripts share one wide template, which grows by each library that they bring, so that a new mix of known libraries
finds them all loaded. A fatter template is slower to fork, so a kind whose runs come faster than its containers
gets a lean one too.
"""

import itertools
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from reachbox.sandbox.backends.base import Spec
from reachbox.sandbox.backends.channel import TemplateContents
from reachbox.sandbox.execution.needs import NOTHING, Needs
from reachbox.units import KIB, MIB
from reachbox_guest import layout
from reachbox_guest.preloading.topics import MARK

_RECENT_RUNS, _MANY_WAITS = 64, 12
_MAX_KINDS, _MAX_IN_DEMAND, _MAX_UNFORKED = 256, 64, 8
_MAX_STEPS_OF_A_KIND, _MAX_TEXT = 600, 48 * KIB  # a spec has to fit in a packet
_WIDEST = 0.6  # of the budget
_ROOM_FOR_A_TOPIC = 128 * MIB


class Template:
    def __init__(self, steps: Iterable[str] = (), *, finished: bool = False) -> None:
        self.steps, self.finished = frozenset(steps), finished
        self.topics = frozenset(step for step in self.steps if step.startswith(MARK))
        # A private module comes after the public ones, which import it in the order that their package expects.
        ordered = sorted(self.steps, key=lambda step: (step not in self.topics, "._" in f".{step}", step))
        self.text = " ".join([*ordered, *[layout.FINISHED] * finished])  # for Spec.template
        self.contents: TemplateContents | None = None  # once a container of it has said
        self.has = self.steps
        self.born = 0.0  # it changes when the keeper replaces a worn process

    @property
    def memory(self) -> int:
        return self.contents.memory if self.contents else 0

    def copied(self, topics: Iterable[str]) -> frozenset[int]:
        return _union(self.contents.copied if self.contents else {}, topics)

    def mapped(self, topics: Iterable[str]) -> frozenset[int]:
        return _union(self.contents.mapped if self.contents else {}, topics)

    def bytes_of(self, sample: frozenset[int]) -> int:
        return len(sample) * self.contents.sample_bytes if self.contents else 0


@dataclass(eq=False)
class Line:
    """A template, and each that takes its place as more is wanted of it."""

    wanted: set[str] = field(default_factory=set)
    current: Template | None = None
    coming: Template | None = None

    def add(self, steps: set[str]) -> bool:
        """False if there is no room."""
        if fits := steps <= self.wanted or len(" ".join(self.wanted | steps).encode()) <= _MAX_TEXT:
            self.wanted |= steps
        return fits


@dataclass(eq=False)
class Kind:
    """Runs that can take each other's containers, warmed up as they are."""

    spec: Spec  # with no template
    topics: frozenset[str]
    own: frozenset[str]
    fixed: Template | None  # if it does not follow demand
    is_exact: bool  # it never takes the wide template
    steps: set[str]
    is_pinned: bool = False
    waits: deque[int] = field(default_factory=lambda: deque(maxlen=_MANY_WAITS))  # its runs that found none ready
    is_frequent: bool = False
    is_crowded_out: bool = False  # while it has been frequent, its lean template has had to make room

    @property
    def wide_key(self) -> tuple[object, ...]:
        return self.spec.threads, self.spec.layer

    @property
    def lean_key(self) -> tuple[object, ...]:
        return *self.wide_key, self.topics, self.own, self.is_exact


class TemplatePlan:
    def __init__(self, budget: int, *, forks: bool) -> None:
        """``forks``: containers are forks of templates. If not, each loads its own libraries while it waits."""
        self._budget, self.forks = budget, forks
        self._kinds: OrderedDict[tuple[object, ...], Kind] = OrderedDict()  # the one last used comes last
        self._lines: dict[tuple[object, ...], Line] = {}
        self._latest: deque[Kind] = deque(maxlen=4)
        self._runs = 0

    def kind(self, spec: Spec, needs: Needs, *, exact: bool = False) -> Kind:
        """Also notes that it is in demand."""
        follows = self.forks and needs != NOTHING
        exact = follows and (exact or bool(needs.own))
        if (kind := self._kinds.get(key := (spec, needs.topics, needs.own, follows, exact))) is None:
            fixed = None if follows else Template(_affordable(needs.topics, spec.memory))
            kind = self._kinds[key] = Kind(spec, needs.topics, needs.own, fixed, exact, {*needs.topics})
            if len(self._kinds) > _MAX_KINDS:
                del self._kinds[min(self._kinds, key=lambda key: self._kinds[key].is_pinned)]
        self._kinds.move_to_end(key)
        self._latest.append(kind)
        self._runs += 1
        self.learn(kind, needs.modules)
        return kind

    def learn(self, kind: Kind, modules: frozenset[str] | set[str]) -> None:
        """Runs of this kind import these."""
        if not kind.fixed and not modules <= kind.steps:
            kind.steps.update(sorted(modules - kind.steps)[: max(_MAX_STEPS_OF_A_KIND - len(kind.steps), 0)])

    def waited(self, kind: Kind) -> None:
        """Its template was ready for the latest run, but no container was."""
        kind.waits.append(self._runs)
        kind.is_frequent |= len(kind.waits) == _MANY_WAITS and self._runs - kind.waits[0] < _RECENT_RUNS

    def repeats(self, kind: Kind) -> bool:
        return 2 * self._latest.count(kind) > len(self._latest)

    def ready(self, kind: Kind) -> Template | None:
        """The template for its next container, if that needs no wait."""
        if kind.fixed:
            return kind.fixed
        templates = (line.current for line in self._lines_of(kind))
        return next((template for template in templates if template and _serves(template, kind)), None)

    def begin(self, *kinds: Kind) -> Template:
        """The template for a run that is waiting, which may have to be made first. It serves the others as well."""
        kind, steps = kinds[0], set[str]().union(*(each.steps for each in kinds))
        if all(map(self.ready, kinds)) and (template := self.ready(kind)):
            return template
        for line in self._lines_of(kind):
            if line.coming and not line.coming.finished and all(_serves(line.coming, each) for each in kinds):
                return line.coming
        line = self._lines.setdefault(kind.lean_key if kind.is_exact else kind.wide_key, Line())
        if (line.current and line.current.memory > _WIDEST * self._budget) or not line.add(steps):
            line.wanted = {*steps}
            if not kind.is_exact:  # the wide one serves on until a smaller is made, and this run waits for neither
                self._keep_the_latest(line, kinds)
                line = self._lines.setdefault(kind.lean_key, Line())
                line.wanted = steps
        line.coming = Template(line.wanted)
        return line.coming

    def _keep_the_latest(self, wide: Line, newcomers: tuple[Kind, ...]) -> None:
        """It is to hold the pinned kinds, and the later half of the others. The rest join it if they come again."""
        its = [
            (key, kind)
            for key, kind in self._kinds.items()
            if kind.wide_key == newcomers[0].wide_key and kind not in newcomers and self._wide_serves(kind)
        ]
        its.sort(key=lambda pair: pair[1].is_pinned)
        dropped = (sum(not kind.is_pinned for _, kind in its) + 1) // 2
        for at, (key, kind) in reversed([*enumerate(its)]):
            if at < dropped or not (wide.add(kind.steps) or kind.is_pinned):
                del self._kinds[key]

    def _lines_of(self, kind: Kind) -> list[Line]:
        keys = (kind.lean_key, *[kind.wide_key] * (not kind.is_exact))
        return [self._lines[key] for key in keys if key in self._lines]

    def _wide_serves(self, kind: Kind) -> bool:
        wide = None if kind.is_exact or kind.fixed else self._lines.get(kind.wide_key)
        return bool(wide and wide.current and _serves(wide.current, kind))

    def next_to_finish(self, kinds: Iterable[Kind]) -> tuple[Kind, Template] | None:
        """A template to make in the background, with all that has been learnt and with its lists of hot pages."""
        lines: dict[Line, Kind] = {}
        for kind in kinds:
            if not kind.fixed and (serving := self.ready(kind)):
                gains = kind.is_frequent and not kind.is_crowded_out and serving.topics != kind.topics
                is_lean = gains or kind.lean_key in self._lines
                line = self._lines.setdefault(kind.lean_key if is_lean else kind.wide_key, Line())
                line.add(kind.steps)
                lines.setdefault(line, kind)
        for line, kind in lines.items():
            if not (line.coming or (line.current and line.current.finished and line.wanted <= line.current.has)):
                line.coming = Template(line.wanted, finished=True)
                return kind, line.coming
        return None

    def made(self, template: Template, contents: TemplateContents | None) -> None:
        """``None``: it could not be made."""
        template.contents, template.has = contents, template.steps.union(contents.modules if contents else ())
        for line in self._lines.values():
            if line.coming is template:
                line.coming = None
                line.current = template if contents else line.current
                if not contents:
                    line.wanted = {*line.current.steps} if line.current else set()

    def in_demand(self) -> dict[Kind, Template]:
        """The kinds that have a template: the latest, those that are pinned, the rest, and last those of sessions."""
        kinds = [*reversed(self._kinds.values())]
        for kind in kinds:
            if kind.is_frequent and self._runs - kind.waits[-1] >= _RECENT_RUNS:
                kind.is_frequent = kind.is_crowded_out = False
        kinds[1:] = sorted(kinds[1:], key=lambda kind: (not kind.is_pinned, kind.is_exact))
        most = _MAX_IN_DEMAND if self.forks else _MAX_UNFORKED
        return dict(itertools.islice(((kind, ready) for kind in kinds if (ready := self.ready(kind))), most))

    def drop_a_lean_template(self) -> bool:
        """The one least recently used among those whose runs the wide template can take. False if there is none."""
        for kind in self._kinds.values():
            if self._wide_serves(kind) and kind.lean_key in self._lines:
                del self._lines[kind.lean_key]
                for other in self._kinds.values():
                    other.is_crowded_out |= other.lean_key == kind.lean_key
                return True
        return False

    def keep_only(self, kinds: list[Kind]) -> None:
        """Forget the templates that none of these uses, and the lean ones that are no longer in demand."""
        lean = {kind.lean_key for kind in kinds if kind.is_frequent or not self._wide_serves(kind)}
        used = {self.ready(kind) for kind in kinds}
        wide = {kind.wide_key for kind in kinds if not kind.is_exact and not kind.fixed}
        for key, line in [*self._lines.items()]:
            if not line.coming and not (key in lean or (key in wide and line.current in used)):
                del self._lines[key]


def may_take(kind: Kind, other: Kind, template: Template) -> bool:
    """Whether a run can use a container that waits for another kind. It must not be charged for others' libraries."""
    if other.spec != kind.spec or other.own != kind.own or bool(other.fixed) != bool(kind.fixed) or kind.is_exact:
        return False
    if kind.fixed:
        return template.topics <= kind.fixed.topics
    return _serves(template, kind)


def _serves(template: Template, kind: Kind) -> bool:
    """The few modules that belong to no topic are not worth a wait."""
    return kind.topics <= template.topics


def _affordable(topics: frozenset[str], memory: int) -> frozenset[str]:
    """What a container loads for itself counts against the run's limit, so it may take only a small share of that."""
    heavy = len(topics - {f"{MARK}standard"})
    return topics if not heavy or memory >= _ROOM_FOR_A_TOPIC * min(max(heavy, 2), 4) else frozenset()


def _union(samples: dict[str, frozenset[int]], topics: Iterable[str]) -> frozenset[int]:
    return frozenset[int]().union(*(samples.get(topic, ()) for topic in topics))
