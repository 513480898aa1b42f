"""What a container's pip asks, and what becomes of each requirement. The question is the script's to choose."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from reachbox.errors import BadRequest
from reachbox.sandbox.backends.channel import Count
from reachbox.sandbox.backends.packages import plain_requirement
from reachbox.sandbox.pip.allowed import HOW_TO_ALLOW, AllowedPackages, name_of, provided_by

Word = Annotated[str, msgspec.Meta(max_length=300)]
Words = Annotated[list[Word], msgspec.Meta(max_length=200)]

_MAX_PARSED = 3000  # for one question, since extras multiply the work
_NO_APT = (
    "apt cannot install anything here, since the system is read-only. Use a Python library that is installed "
    "(pip list), or tell the user which program the operator should add to the sandbox's image or host."
)


class PipQuestion(msgspec.Struct, forbid_unknown_fields=True):
    command: Literal["install", "uninstall", "apt"]
    requirements: Annotated[list[str], msgspec.Meta(max_length=1000)]
    earlier: Words  # what pip has added to this container
    installed: list[Word]  # the names of the .dist-info folders
    needs: dict[Word, list[str]]  # what is required by each installed package that is asked for with an extra
    modules: Words  # the requirements that are the name of a module which can be imported
    python: Word
    machine: Word
    memory_in_use: Count
    upgrade: bool = False
    dry_run: bool = False
    overruled: Words = []  # options that would choose an index, a build or a place


@dataclass
class PipAnswer:
    said: list[str] = field(default_factory=list)
    warned: list[str] = field(default_factory=list)
    failed: bool = False
    next: list[str] = field(default_factory=list)  # requirements to ask for afterwards
    take: dict[str, int] = field(default_factory=dict)  # distributions that follow, with their numbers of files
    earlier: list[str] = field(default_factory=list)  # for later questions

    def warn(self, text: str) -> None:
        self.warned.append(f"WARNING: {text}")

    def fail(self, text: str) -> None:
        self.warned.append(f"ERROR: {text}")
        self.failed = True


class PipDecision:
    """All that can be settled without an index."""

    def __init__(self, question: PipQuestion, allowed: AllowedPackages, began_with: Sequence[str]) -> None:
        self._question, self._allowed = question, allowed
        self._added = {name_of(own): own for own in map(provided_by, (*began_with, *question.earlier)) if own}
        self.versions = dict(map(name_and_version, question.installed))
        self.answer = PipAnswer()
        self.to_add: dict[str, Requirement] = {}
        self.changes: dict[str, str | None] = {}  # as in a result, apart from `to_add`
        self._refused: list[str] = []
        self._others: list[Requirement] = []
        self._parsed = 0
        if question.command == "apt":
            self.answer.fail(_NO_APT)
        for asked in self._requirements():
            if question.command != "install":
                self._uninstall(asked)
            elif self._must_add(asked):
                self.to_add[name_of(asked)] = asked
            else:
                self._others.append(asked)

    def conclude(self) -> None:
        """Answers for the requirements that are not in ``to_add``, whose installation may have brought some of them."""
        self.versions |= dict(map(name_and_version, self.answer.take))
        for asked in self._others:
            self._report(asked)
        if self._refused:
            self.answer.fail(
                f"pip did not install {_some(self._refused)}: not on the operator's list of packages that may be "
                f"added, which has: {self._allowed}. {HOW_TO_ALLOW} Use a library that is installed (pip list), or "
                "tell the user what you need."
            )

    def _requirements(self) -> list[Requirement]:
        """Those that apply to the container, one for each package."""
        found: dict[str, Requirement] = {}
        others = []
        for text in self._question.requirements:
            if not (parsed := self._parse(text, "")):
                others.append(ascii(text[:100]))
            elif parsed[1] and (first := found.setdefault(name_of(parsed[0]), parsed[0])) is not parsed[0]:
                first.specifier &= parsed[0].specifier
                first.extras |= parsed[0].extras
        if others:
            self.answer.fail(
                f"pip did not install {_some(others)}: it takes only a package's name, with extras and versions, and "
                f"no URL, path or source. The packages that may be added are: {self._allowed}. {HOW_TO_ALLOW}"
            )
        return [*found.values()]

    def _parse(self, text: str, extra: str) -> tuple[Requirement, bool] | None:
        """A plain requirement, and whether its marker holds in the container."""
        self._parsed += 1
        if self._parsed > _MAX_PARSED:
            raise BadRequest("too many requirements")
        if len(text) > 500 or not (requirement := plain_requirement(text.partition(";")[0])):
            return None
        python = self._question.python
        facts = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "extra": extra}
        facts |= {"python_full_version": python, "python_version": python.rpartition(".")[0]}
        try:
            marker = Requirement(text.strip()).marker
            return requirement, not marker or marker.evaluate(facts | {"platform_machine": self._question.machine})
        except (ValueError, KeyError, RecursionError):
            return None

    def _must_add(self, asked: Requirement) -> bool:
        if not (chosen := self._allowed.choose(asked)):
            return False
        version = self.versions.get(name_of(asked))
        return version is None or not (_holds(asked.specifier, version) and self._has_all_of(chosen, asked))

    def _report(self, asked: Requirement) -> None:
        name, answer = name_of(asked), self.answer
        if (version := self.versions.get(name)) is not None:
            if _holds(asked.specifier, version):
                answer.said.append(f"Requirement already satisfied: {asked} ({version})")
            else:
                answer.warn(
                    f"pip did not install {asked}: {asked.name} {version} is installed, and stays. The operator's "
                    f"list, sandbox.packages, does not allow that version; it has: {self._allowed}."
                )
            if name in self._added and self._allowed.named(name):
                self.changes[name] = str(self._added[name])
            self._follow_extras(asked)
        elif name == "pip":
            answer.said.append("Requirement already satisfied: pip (Reachbox's own, which needs no upgrade)")
        elif asked.name in self._question.modules:
            answer.said.append(f"Requirement already satisfied: {asked.name} is a module that can be imported")
        else:
            self._refused.append(str(asked)[:100])

    def _has_all_of(self, chosen: str, asked: Requirement) -> bool:
        """Whether the operator's entry would bring nothing that is wanted beyond the version that is installed."""
        if earlier := self._added.get(name_of(asked)):
            if self._allowed.choose(earlier) == chosen:
                return True
            if self._question.upgrade:
                return False
        entries, version = self._allowed.named(asked.name).values(), self.versions[name_of(asked)]
        if self._question.upgrade and not any(_holds(entry.specifier, version) for entry in entries):
            return False
        return not any(asked.extras & entry.extras for entry in entries)

    def _follow_extras(self, asked: Requirement) -> None:
        """Each package that an extra needs is a request of its own, so an extra brings in nothing that is unlisted."""
        own = [text for text in self._question.needs.get(name_of(asked), ()) if "extra" in text.partition(";")[2]]
        if asked.extras and name_of(asked) in dict(map(name_and_version, self.answer.take)):
            self.answer.next.append(str(asked))  # the question does not say what this version needs
            return
        for extra in sorted(asked.extras):
            wanted = [str(parsed[0]) for text in own if (parsed := self._parse(text, extra)) and parsed[1]]
            self.answer.next += wanted
            if not wanted:
                self.answer.said.append(f"{asked.name} needs nothing for an extra {extra!r}")

    def _uninstall(self, asked: Requirement) -> None:
        if name_of(asked) not in self.versions:
            self.answer.said.append(f"Skipping {asked.name}, as it is not installed")
        if self._allowed.named(asked.name):
            self.changes[name_of(asked)] = None
        if name_of(asked) in self.versions:
            self.answer.warn(f"pip removes nothing from a running container, so {asked.name} can still be imported.")


def name_and_version(record: str) -> tuple[str, str]:
    """Of a ``.dist-info`` folder."""
    name, _, version = record.removesuffix(".dist-info").partition("-")
    return canonicalize_name(name), version


def _holds(specifier: SpecifierSet, version: str) -> bool:
    try:
        return specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not specifier


def _some(names: list[str]) -> str:
    return ", ".join(names[:20]) + f" and {len(names) - 20} more" * (len(names) > 20)
