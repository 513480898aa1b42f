"""A mounter lives in an outer container, and the nested backend replaces that for reasons of its own."""

import pytest

from tests.tools.mounted.conftest import mounting, shell


@pytest.mark.slow
async def test_a_workspace_is_mounted_again_after_a_shown_folder_is_replaced(configured, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    agent = await configured(backend="nested", sandbox={"mounts": [str(shown)], "pool": 1})
    mounting(agent).copied_up_to = -1
    await shell(agent, "echo kept > file")
    shown.rename(tmp_path / "old")
    shown.mkdir()
    (shown / "new").touch()
    assert (await shell(agent, f"cat file; ls {shown}; stat -fc %T ."))["stdout"] == "kept\nnew\noverlayfs\n"
