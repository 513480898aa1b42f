"""The history of one settings file's eval runs, each with the catalogue version that it tried."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from reachbox.calls.caller import NotFound
from reachbox.config.settings import Settings
from reachbox.evals.scores import Score
from reachbox.store import NOW, Repository, Store, reading, writing
from reachbox.store.tables import eval_runs

RECENT = 100


@dataclass(frozen=True)
class EvalRun:
    id: int
    at: float
    catalogue: int | None
    model: str | None
    scores: list[Score]

    @property
    def sound(self) -> bool:
        """A model may miss a task that it always missed. A script may not, and nothing may ever happen twice."""
        return all(each.passed or (each.by_model and not each.duplicates) for each in self.scores)


class EvalRuns(Repository):
    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store)
        self._settings = str(settings.source or "")

    @writing
    def add(self, db: Connection, catalogue: int | None, model: str | None, scores: Sequence[Score]) -> EvalRun:
        values = {"at": NOW, "settings": self._settings, "catalogue": catalogue, "model": model}
        adding = eval_runs.insert().values(**values, cases=[asdict(each) for each in scores])
        return _run(db.execute(adding.returning(eval_runs)).one())

    @reading
    def recent(self, db: Connection) -> list[EvalRun]:
        return self._newest(db)

    @reading
    def get(self, db: Connection, run_id: int) -> EvalRun:
        if found := self._newest(db, eval_runs.c.id == min(run_id, 2**31 - 1)):
            return found[0]
        raise NotFound(f"there is no eval run {run_id}; see `reachbox eval history`")

    @reading
    def baseline(self, db: Connection, run: EvalRun) -> EvalRun | None:
        """The last like run of an earlier catalogue, so that running again does not clear a regression."""
        ids = {each.id for each in run.scores}
        alike = eval_runs.c.id < run.id, eval_runs.c.model == run.model
        earlier = self._newest(db, *alike, eval_runs.c.catalogue != run.catalogue) + self._newest(db, *alike)
        return next((each for each in earlier if ids & {score.id for score in each.scores}), None)

    def _newest(self, db: Connection, *where: ColumnElement[bool]) -> list[EvalRun]:
        query = select(eval_runs).filter_by(settings=self._settings).where(*where)
        return [_run(row) for row in db.execute(query.order_by(eval_runs.c.id.desc()).limit(RECENT))]


def _run(row: Row[Any]) -> EvalRun:
    return EvalRun(row.id, row.at, row.catalogue, row.model, [Score(**each) for each in row.cases])
