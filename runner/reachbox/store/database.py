"""Opens the database, and runs transactions on threads so that the event loop never waits for it."""

import asyncio
import functools
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Executable, create_engine, event, exc, make_url

from reachbox.clock import SYSTEM, Clock
from reachbox.concurrency.tasks import clean_up_on_a_thread
from reachbox.config.settings import state_dir
from reachbox.errors import ConfigError, ReachboxError
from reachbox.store.locks import take_turn
from reachbox.store.migrate import upgrade

T = TypeVar("T")
P = ParamSpec("P")

THREADS = 8
_TRUSTED_IDLE_S = 0.2  # less than any restart takes
_MIGRATION_LOCK = "7265616368"  # any hexadecimal number that all processes, of every release, agree on


class StoreError(ReachboxError):
    """The database could not be opened, read or written."""

    in_doubt = False  # the connection broke under the statement, which may have been committed


class RefusedRow(StoreError):
    """The database works, but cannot hold these values. Trying again will not help."""


class Store:
    def __init__(self, url: str | None = None, clock: Clock = SYSTEM) -> None:
        self.url, self.clock = _parse(url), clock
        self._file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
        self.engine = _sqlite(self.url) if self._file else _postgresql(self.url)
        self.is_shared = not self._file  # other machines may use it too
        self._autocommitting = self.engine if self._file else _postgresql(self.url, isolation_level="AUTOCOMMIT")
        for engine in self.engine, self._autocommitting:
            vars(engine.dialect)["clock"] = clock  # where NOW finds it
        self._readers = ThreadPoolExecutor(THREADS, "reachbox-store")
        # SQLite has one writer at a time, and those that wait for it poll. A queue is quicker and fairer.
        self._writers = ThreadPoolExecutor(1, "reachbox-store-writer") if self._file else self._readers

    async def __aenter__(self) -> Self:
        """Creates or upgrades the tables. Any number of processes may do so at once."""
        await asyncio.wrap_future(self._writers.submit(self._open))
        return self

    async def __aexit__(self, *_: object) -> None:
        await clean_up_on_a_thread(self._close)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._submit(self._readers, self._transact, work, False)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """One transaction, on disk when this returns. An exception rolls it back.

        On PostgreSQL others write meanwhile, so put conditions in the UPDATE itself, or use ``insert_new``.
        """
        return await self._submit(self._writers, self._transact, work, True)

    async def execute(self, statement: Executable, /, **values: Any) -> Sequence[Any]:
        """One statement that is its own transaction, which spares the trips for BEGIN and COMMIT."""
        return await self._submit(self._writers, self._execute, statement, values)

    def _execute(self, statement: Executable, values: dict[str, Any]) -> Sequence[Any]:
        with self.translated(), self._autocommitting.connect() as db:
            result = db.execute(statement, values)
            return result.all() if result.returns_rows else ()

    def _submit(self, threads: ThreadPoolExecutor, work: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        try:
            return asyncio.wrap_future(threads.submit(work, *args))
        except RuntimeError:
            raise StoreError("the database was closed while a call was still running") from None

    def _transact(self, work: Callable[[Connection], T], write: bool) -> T:
        with self.translated(), self.engine.begin() as db:
            if write and self._file:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            return work(db)

    def _open(self) -> None:
        if not self._file:
            self._transact(_upgrade_alone, write=True)
            return
        with self.translated():
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(f"{self._file}.lock"):  # the switch to WAL fails rather than waits for others
                if not self._file.exists():  # closing an open database's file would drop this process's locks on it
                    self._file.touch(mode=0o600)
                self._transact(lambda db: db.exec_driver_sql("PRAGMA journal_mode=WAL").all(), write=False)
                self._transact(upgrade, write=True)

    def _close(self) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        self.engine.dispose()
        self._autocommitting.dispose()

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            kind = RefusedRow if _is_about_values(error) else StoreError
            failure = kind(f"cannot use the database {self.url.set(query={})}: {cause}")
            failure.in_doubt = getattr(error, "connection_invalidated", False)
            raise failure from None


class Repository:
    """A class whose ``@reading`` and ``@writing`` methods are each one transaction, awaited without ``db``."""

    def __init__(self, store: Store) -> None:
        self.store = store


R = TypeVar("R", bound=Repository)


def reading(method: Callable[Concatenate[R, Connection, P], T]) -> Callable[Concatenate[R, P], Coroutine[Any, Any, T]]:
    return _awaitable(method, Store.read)


def writing(method: Callable[Concatenate[R, Connection, P], T]) -> Callable[Concatenate[R, P], Coroutine[Any, Any, T]]:
    return _awaitable(method, Store.write)


def _awaitable(method: Callable[..., Any], transact: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    async def run(self: Repository, /, *args: Any, **kwargs: Any) -> Any:
        return await transact(self.store, lambda db: method(self, db, *args, **kwargs))

    return run


def _is_about_values(error: Exception) -> bool:
    too_large = getattr(getattr(error, "orig", None), "sqlstate", None) == "54000"  # for one of PostgreSQL's indexes
    return too_large or isinstance(error, exc.DataError | exc.IntegrityError)


def _parse(text: str | None) -> URL:
    if not text:
        return URL.create("sqlite", database=str(state_dir() / "reachbox.db"))
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = URL.create("")
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and Path(url.database or "").is_absolute():
        return url
    raise ConfigError("the database URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:////FULL/PATH")


def _sqlite(url: URL) -> Engine:
    options = {"isolation_level": None, "timeout": 30}  # we begin transactions ourselves
    engine = create_engine(url, connect_args=options, pool_size=THREADS + 1, hide_parameters=True)
    # On macOS a plain fsync leaves a commit in the drive's own cache. Other systems ignore fullfsync.
    durable = "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(durable))
    return engine


def _postgresql(url: URL, **options: Any) -> Engine:
    # A host that vanishes without a word must give an error, rather than hold a thread for many minutes.
    waits = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
    try:
        engine = create_engine(url, connect_args=waits, pool_size=THREADS, hide_parameters=True, **options)
    except ImportError:
        raise ConfigError("PostgreSQL needs its driver: pip install 'psycopg[binary]'") from None

    @event.listens_for(engine, "checkin")
    def note_use(_: Any, record: Any) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping_if_idle(connection: Any, record: Any, _: Any) -> None:
        """The server may have restarted. ``pool_pre_ping`` asks before every use, for 8% more CPU time a write."""
        if time.monotonic() - record.info.get("used_at", math.inf) > _TRUSTED_IDLE_S:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                record.info.clear()
                raise exc.InvalidatePoolError from error

    return engine


def _upgrade_alone(db: Connection) -> None:
    take_turn(db, _MIGRATION_LOCK)
    upgrade(db)
