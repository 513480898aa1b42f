"""How cases went, the metrics over them, and what got worse between two runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field


@dataclass
class Score:
    id: str
    kind: str
    by_model: bool = False
    problems: list[str] = field(default_factory=list)
    reached: bool = False  # the target ended in the expected state
    duplicates: int = 0
    retried: int = 0
    recovered: int = 0
    chosen: int = 0  # calls that a model chose
    hallucinated: int = 0
    hit: bool | None = None  # None unless the task names its first call

    @property
    def passed(self) -> bool:
        return not self.problems and not self.duplicates


@dataclass(frozen=True)
class Share:
    count: int
    of: int

    def __str__(self) -> str:
        return f"{self.count / self.of:.1%} ({self.count}/{self.of})" if self.of else "n/a"


def metrics(scores: Sequence[Score]) -> dict[str, Share | int]:
    def share(count: str, of: str) -> Share:
        return Share(sum(getattr(each, count) for each in scores), sum(getattr(each, of) for each in scores))

    found: dict[str, Share | int] = {
        "passed": Share(sum(each.passed for each in scores), len(scores)),
        "reach_success": Share(sum(each.reached for each in scores), len(scores)),
        "recovery_after_retry": share("recovered", "retried"),
        "duplicate_effects": sum(each.duplicates for each in scores),
    }
    if any(each.by_model for each in scores):
        hits = [each.hit for each in scores if each.hit is not None]
        found["first_call_hit_rate"] = Share(sum(hits), len(hits))
        found["hallucinated_call_rate"] = share("hallucinated", "chosen")
    return found


def regressions(old: Sequence[Score], new: Sequence[Score]) -> list[str]:
    """Case by case, so that a gain in one never hides a loss in another. Only cases in both runs count."""
    before = {each.id: each for each in old}
    return [f"{each.id}: {loss}" for each in new if each.id in before for loss in _losses(before[each.id], each)]


def fixed(old: Sequence[Score], new: Sequence[Score]) -> list[str]:
    failed = {each.id for each in old if not each.passed}
    return [each.id for each in new if each.passed and each.id in failed]


def _losses(old: Score, new: Score) -> Iterator[str]:
    if old.passed and not new.passed:
        yield "passed before, and fails now"
    elif old.reached and not new.reached:
        yield "no longer reaches its final state"
    if new.duplicates > old.duplicates:
        yield f"duplicate effects rose from {old.duplicates} to {new.duplicates}"
    if old.hit and new.hit is False:
        yield "the first call no longer hits"
    if new.hallucinated > old.hallucinated:
        yield f"hallucinated calls rose from {old.hallucinated} to {new.hallucinated}"
