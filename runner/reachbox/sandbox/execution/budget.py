"""Fits templates and their waiting containers into the memory budget.

Each kind of run gets a container of its own if there is room. If not, kinds share one that is warmed up for them all.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reachbox.sandbox.execution.template_plan import Kind, Template, TemplatePlan
from reachbox.units import MIB

_OVERHEAD = 24 * MIB  # the keeper, and a root template
_CONTAINER = 4 * MIB
_PAGE_TABLES = 128  # a container's are about this small a part of its template
_SHARED_SIZES = (0, 24 * MIB, 32 * MIB, 48 * MIB, 64 * MIB)
_SHARE_OF_LIMIT = 8  # a warm-up counts against the run's memory, so a shared one takes at most this small a part
_MAX_GROUPS = 32


@dataclass(eq=False)
class Group:
    """Kinds that take the containers of the first of them."""

    template: Template
    kinds: list[Kind] = field(default_factory=list)
    topics: frozenset[str] = frozenset()
    copied: frozenset[int] = frozenset()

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
    for size in _SHARED_SIZES:
        groups = _grouped(templates, size)
        if len(groups) <= _MAX_GROUPS and _bytes(groups) <= budget:
            return groups
    kept: list[Group] = []
    for group in groups:
        if not kept or (len(kept) < _MAX_GROUPS and _bytes([*kept, group]) <= budget):
            kept.append(group)
    return kept


def _grouped(templates: Mapping[Kind, Template], size: int) -> list[Group]:
    groups: list[Group] = []
    for kind, template in templates.items():
        pages, room = template.copied(kind.topics), min(size, kind.spec.memory // _SHARE_OF_LIMIT)
        fitting = (
            group
            for group in groups
            if group.template is template
            and _may_share(group.kinds[0], kind)
            and template.bytes_of(group.copied | pages) <= room
        )
        if not size or not (group := min(fitting, key=lambda group: len(pages - group.copied), default=None)):
            groups.append(group := Group(template))
        group.add(kind)
    return groups


def _may_share(one: Kind, other: Kind) -> bool:
    return one.spec == other.spec and not any(kind.fixed or kind.is_exact or kind.is_frequent for kind in (one, other))


def _bytes(groups: Iterable[Group]) -> int:
    total = _OVERHEAD
    topics: dict[Template, frozenset[str]] = {}
    for group in groups:
        topics[group.template] = topics.get(group.template, frozenset()) | group.topics
        one = _CONTAINER + group.template.memory // _PAGE_TABLES
        total += 2 * one + group.template.bytes_of(group.copied)  # the next in line has had no warm-up
    # Libraries' code is in memory once, whichever templates map it.
    code = max((template.bytes_of(template.mapped(its)) for template, its in topics.items()), default=0)
    return total + code + sum(template.memory for template in topics)
