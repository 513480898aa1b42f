"""The examples that a reader types or pastes print what their pages show."""

import pytest

from tests.conftest import require
from tests.docs.pages import block, blocks
from tests.docs.reader import Reader
from tests.support.server import SANDBOX


@pytest.fixture
def reader(tmp_path):
    require("native")
    with Reader(tmp_path) as made:
        yield made


@pytest.mark.parametrize(("name", "printed"), [("python", "42\nsucceeded 42"), ("runs", "")])
def test_the_opening_program_runs(name, printed, reader):
    reader.save("example.py", block(f"docs/reference/{name}.md", "python"))
    reader.type("python example.py", printed)


@pytest.mark.parametrize("name", ["commands", "sandbox-tools"])
def test_the_opening_commands_print_what_is_shown(name, reader):
    reader.session(block(f"docs/reference/{name}.md", "console"))


@pytest.mark.slow
def test_a_session_lasts_from_one_command_to_the_next(reader):
    (example,) = [each for each in blocks("docs/reference/sandbox-tools.md", "console") if "from_session" in each]
    reader.session(example)


async def test_the_requests_get_the_answers_that_are_shown(serve_command, open_reach, reader):
    reader.env["REACHBOX_KEY"] = await (await open_reach()).keys.create("ana", {*SANDBOX, "metrics:read"})
    reader.moved("127.0.0.1:8000", serve_command().url.removeprefix("http://"))
    for name in "rest", "metrics":
        for session in blocks(f"docs/reference/{name}.md", "console"):
            reader.session(session)
