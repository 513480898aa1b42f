"""Fits templates and their waiting containers into the memory budget.

Each kind of run gets a container of its own if there is room. If not, kinds share one that is warmed up for them all,
or at last for only some of them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reachbox.sandbox.execution.template_plan import Kind, Template, TemplatePlan
from reachbox.units import MIB

_OVERHEAD = 24 * MIB  # the keeper, and a root template
_CONTAINER, _RESERVE = 3 * MIB, 7 * MIB  # a warm-up leaves the second for a script's first objects
_PAGE_TABLES = 128  # a container's are about this small a part of its template
_SHARED_SIZES = (0, 24 * MIB, 32 * MIB, 48 * MIB, 56 * MIB, 64 * MIB)
_SHARE_OF_LIMIT = 8  # a warm-up counts against the run's memory, so a shared one takes at most this small a part
_MAX_GROUPS = 32


@dataclass(eq=False)
class Group:
    """Kinds that take the containers of the first of them."""

    template: Template
    kinds: list[Kind] = field(default_factory=list)
    topics: frozenset[str] = frozenset()
    copied: frozenset[int] = frozenset()

    def takes(self, kind: Kind, template: Template) -> bool:
        return template is self.template and kind.spec == self.kinds[0].spec

    def add(self, kind: Kind) -> None:
        self.kinds.append(kind)
        self.topics |= kind.topics
        self.copied |= self.template.copied(kind.topics)


def fit(plan: TemplatePlan, budget: int) -> list[Group]:
    """The groups to keep containers for. The plan forgets the templates that none of them uses."""
    while True:
        groups = _fit(wanted := plan.in_demand(), budget)
        kept = [kind for group in groups for kind in group.kinds]
        if len(kept) == len(wanted) or not plan.drop_a_lean_template():
            plan.keep_only(kept)
            return groups


def _fit(templates: Mapping[Kind, Template], budget: int) -> list[Group]:
    """``templates`` is in order of importance. The first kind is kept whatever it costs."""
    options = []
    for size in _SHARED_SIZES:
        groups = _grouped(templates, size)
        if _fits(groups, budget):
            return groups
        if size:
            while len(groups) > 1 and not _fits(groups, budget):
                _give_up_one(groups)
            options.append(groups)
    return max(options, key=_worth)


def _fits(groups: list[Group], budget: int) -> bool:
    return len(groups) <= _MAX_GROUPS and _bytes(groups) <= budget


def _give_up_one(groups: list[Group]) -> None:
    """A warm-up goes before a template does: the smallest group that can joins the one most like it."""
    for group in sorted(groups, key=lambda group: len(group.kinds)):
        if others := [other for other in groups if other is not group and other.takes(group.kinds[0], group.template)]:
            host = max(others, key=lambda other: len(other.copied & group.copied))
            host.kinds += group.kinds
            first, last = sorted(map(groups.index, (group, host)))
            groups[first] = host
            del groups[last]
            return
    groups.pop()


def _worth(groups: list[Group]) -> tuple[int, int]:
    warmed = [kind.topics <= group.topics for group in groups for kind in group.kinds]
    return len(warmed), sum(warmed)


def _grouped(templates: Mapping[Kind, Template], size: int) -> list[Group]:
    groups: list[Group] = []
    for kind, template in templates.items():
        pages, room = template.copied(kind.topics), min(size, kind.spec.memory // _SHARE_OF_LIMIT)
        fitting = (
            each for each in groups if each.takes(kind, template) and template.bytes_of(each.copied | pages) <= room
        )
        if not size or not (group := min(fitting, key=lambda group: len(pages - group.copied), default=None)):
            groups.append(group := Group(template))
        group.add(kind)
    return groups


def _bytes(groups: Iterable[Group]) -> int:
    total = _OVERHEAD
    topics: dict[Template, frozenset[str]] = {}
    for group in groups:
        topics[group.template] = topics.get(group.template, frozenset()) | group.topics
        one = _CONTAINER + group.template.memory // _PAGE_TABLES
        total += (
            2 * one + _RESERVE * bool(group.copied) + group.template.bytes_of(group.copied)
        )  # the next in line has had no warm-up
    # Libraries' code is in memory once, whichever templates map it.
    code = max((template.bytes_of(template.mapped(its)) for template, its in topics.items()), default=0)
    return total + code + sum(template.memory for template in topics)
