"""Guards of what a run sees of the host. A folder of the test's own stands for a system folder such as /usr/lib."""

import os
import zipfile
from types import SimpleNamespace

import pytest

from reachbox import BadRequest, Runner, Unavailable
from reachbox.sandbox.backends.native import environment, rootfs, system
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.execution.pool import ContainerPool
from reachbox.sandbox.host.data import DataFolder, HostPath, Shown
from reachbox_guest import syscalls
from tests.sandbox.host.test_mounts import folder, switch, with_mounts
from tests.sandbox.processes import eventually


def fill(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")
    return root


@pytest.fixture
def library(native, tmp_path, monkeypatch):
    monkeypatch.setitem(system.FILTERED, str(tmp_path / "lib"), "lib")
    return fill(tmp_path / "lib", "libz.so.1")


def files_in(runner, path):
    return runner.run(f"cd {path} && find . -type f -size +0 -printf '%P\\n' | sort", lang="bash").stdout.split()


def test_of_a_system_folder_only_what_programs_need_shows(library):
    shown = ["R/etc/Renviron", "libz.so.1", "node_modules/npm/cli.js", "python3.99/os.py"]
    fill(library, *shown, "shop/secrets.env", "R/etc/Renviron.site", "node_modules/shop/config.js")
    fill(library, "python3.99/site-packages/shop.py", "python3.99/reachbox.yaml")
    with Runner("native", config=library / "python3.99/reachbox.yaml", pool=0) as runner:
        assert files_in(runner, library) == shown


def test_an_allowlist_that_is_named_by_argument_is_covered_too(library):
    (allowlist := fill(library, "python3.99/rules.yaml") / "python3.99/rules.yaml").write_text("rules: []\n")
    with Runner("native", allowlist, pool=0) as runner:
        assert files_in(runner, library) == ["libz.so.1"]


def test_a_mount_inside_a_hidden_folder_shows_nothing_beside_it_and_nothing_can_be_put_there(library):
    fill(library, "shop/models/a", "shop/secrets.env")
    with Runner("native", config=with_mounts(library / "shop/models"), pool=0) as runner:
        assert files_in(runner, library) == ["libz.so.1", "shop/models/a"]
        assert "Read-only" in runner.run(f"touch {library}/shop/new", lang="bash").stderr


def test_what_is_installed_during_a_session_is_hidden_from_it(library):
    with Runner("native", pool=0) as runner, runner.session() as session:
        session.run("import os")
        fill(library, "shop/secrets.env")
        eventually(lambda: session.run(f"os.listdir({str(library)!r})").value == "['libz.so.1']")


def test_without_overlays_every_hidden_entry_is_left_to_be_covered(tmp_path, monkeypatch):
    """A kernel without them is simulated, and nothing is mounted."""

    def refuse(*_):
        raise OSError("no such filesystem")

    monkeypatch.setattr(rootfs, "_STAGE", str(tmp_path))
    monkeypatch.setattr(rootfs, "_read_only_copy", str)
    monkeypatch.setattr(syscalls, "mount", refuse)
    mask = SimpleNamespace(name="0", hidden=["shop"], spared=["on-the-way"], write=lambda _: None)
    assert rootfs._masked_copy(-1, mask, -1)[1] == ["shop", "on-the-way"]


def test_a_folder_that_cannot_be_looked_through_is_hidden_whole(tmp_path, monkeypatch):
    """The refusal to list is simulated, since root is never refused."""
    listdir = os.listdir

    def guarded(path):
        if path.endswith("python3.99"):
            raise PermissionError
        return listdir(path)

    fill(tmp_path, "python3.99/site-packages/shop.py")
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", guarded)
        assert system.scan(str(tmp_path), "lib")[1] == ["python3.99"]


def test_a_settings_file_that_is_private_on_the_host_is_not_copied_in(tmp_path):
    (fill(tmp_path, "etc/services", "etc/R/Renviron") / "etc/R/Renviron").chmod(0o640)
    assert list(system.settings_files(str(tmp_path))) == ["/etc/services"]


def test_what_root_keeps_private_in_a_public_mount_stays_private(native, tmp_path):
    if os.getuid():
        pytest.skip("it needs root")
    (fill(tmp_path / "ssl", "key") / "key").chmod(0o600)
    with Runner(native, config=with_mounts(tmp_path / "ssl"), pool=0) as runner:
        assert "Permission denied" in runner.run(f"cat {tmp_path}/ssl/key", lang="bash").stderr


def test_a_folder_that_is_swapped_as_it_is_mounted_takes_no_code(backend, tmp_path, monkeypatch):
    data, other = folder(tmp_path / "data", "1"), folder(tmp_path / "other", "2")
    monkeypatch.setattr(Shown, "sources", lambda _: {"/data": HostPath(str(data), HostPath.of(other).identity)})
    with Runner(backend, data=data, pool=0) as runner, pytest.raises(Unavailable, match="as the container started"):
        runner.run("print('ran')")


def test_a_folder_that_is_swapped_in_as_a_run_starts_is_checked_before_the_run_gets_it(native, tmp_path, monkeypatch):
    (link := tmp_path / "current").symlink_to(folder(tmp_path / "1", "1"))
    os.mkfifo(folder(tmp_path / "2", "2") / "pipe")
    take = ContainerPool.take

    async def take_then_swap(*arguments, **options):
        container = await take(*arguments, **options)
        switch(link, tmp_path / "2")
        return container

    monkeypatch.setattr(ContainerPool, "take", take_then_swap)
    with Runner(native, data=link, pool=0) as runner, pytest.raises(BadRequest, match="holds a pipe"):
        runner.run("print('ran')")


def test_a_data_folder_is_still_checked_after_it_is_renamed(tmp_path):
    (link := tmp_path / "current").symlink_to(folder(tmp_path / "1", "1"))
    data = DataFolder(link, [])
    switch(link, (tmp_path / "1").rename(tmp_path / "renamed"))
    os.mkfifo(link / "pipe")
    with pytest.raises(BadRequest, match="holds a pipe"):
        data.check()


def test_a_wheel_that_is_added_runs_none_of_its_code_on_the_host(wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("REACHBOX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "empty").mkdir()
    (eager := tmp_path / wheel.name).write_bytes(wheel.read_bytes())
    with zipfile.ZipFile(eager, "a") as archive:
        archive.writestr("eager.pth", f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n")
    layer = environment.add_layer(tmp_path / "empty", Additions((str(eager),)))
    assert [*layer.rglob("eager.pth")]
    assert not (tmp_path / "ran").exists()
