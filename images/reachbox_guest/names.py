"""Which file names may cross a container's wall, in either direction."""

import stat

MAX_FILES = 10_000
MAX_FOLDERS = 20_000  # in a workspace
MAX_ENTRIES = 50_000  # that are looked at after a run
MAX_DEPTH = 32
MAX_NAME_BYTES = 1024
JOURNAL_ENDINGS = ("-journal", "-wal", "-shm", ".wal")  # of the files that SQLite and DuckDB keep beside a database
# Why an entry that has no contents is left out.
NOT_FILES = {stat.S_IFLNK: "it is a symbolic link", stat.S_IFIFO: "it is a named pipe", stat.S_IFSOCK: "it is a socket"}
_CONTROLS = frozenset(map(chr, (*range(32), *range(127, 160))))


def problem(name: str) -> str | None:
    """Why ``name`` cannot name a file under /work, or ``None`` if it can."""
    try:
        parts = name.encode().split(b"/")
    except UnicodeEncodeError:
        return "its name is not valid UTF-8"
    if not _CONTROLS.isdisjoint(name):
        return "its name holds a control character"
    if name.startswith("/"):
        return "its name is absolute"
    if b".." in parts:
        return "its name holds '..'"
    if b"" in parts or b"." in parts:
        return "its name has an empty part"
    if len(parts) > MAX_DEPTH:
        return f"it is more than {MAX_DEPTH} folders deep"
    if sum(map(len, parts)) > MAX_NAME_BYTES or max(map(len, parts)) > 255:
        return "its name is too long"
    return None


def under_git(name: str) -> bool:
    """Whether it is a repository's own record, which is nobody's product. Some disks ignore letter case."""
    return ".git" in name.lower().split("/")


def database_of(name: str) -> str | None:
    """The database that a file belongs with, if it is named like a journal."""
    return next((name.removesuffix(end) for end in JOURNAL_ENDINGS if name.endswith(end)), None)
