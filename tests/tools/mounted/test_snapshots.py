"""A snapshot of a session whose workspace is mounted."""

import pytest

from tests.tools.conftest import shared_loop
from tests.tools.mounted.conftest import shell

pytestmark = [shared_loop, pytest.mark.slow]


async def test_it_holds_the_files_that_the_session_never_touched_and_changes_none(mounted):
    await shell(mounted, "mkdir -p in/deep; echo a > in/deep/a; echo b > gone; chmod 500 in")
    await mounted.python(
        "import os\nlarge = bytearray(2**21); os.remove('gone'); open('new', 'w').write('n')", session="s"
    )
    taken = await mounted.ok("snapshot_session", session="s")
    look = (
        "len(large), open('in/deep/a').read(), oct(os.stat('in').st_mode), os.path.exists('gone'), open('new').read()"
    )
    expected = "(2097152, 'a\\n', '0o40500', False, 'n')"
    assert (await mounted.ok("run_code", code=look, snapshot=taken["id"]))["value"] == expected
    assert (await mounted.python(look, session="copy", from_session="s"))["value"] == expected
    assert (await mounted.python(look, session="s"))["value"] == expected
    assert await mounted.files() == {"in/deep/a": b"a\n", "new": b"n"}
