"""What a user shows to runs: a data folder that is replaced, and ``sandbox.mounts``."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from reachbox import BadRequest, Runner, SessionEnded
from reachbox.config.settings import SandboxSettings, Settings, state_dir
from reachbox.sandbox.host.data import Shown


def folder(path, text):
    path.mkdir(parents=True)
    (path / "version").write_text(text)
    return path


def with_mounts(*paths):
    return Settings(SandboxSettings(mounts=tuple(map(Path, paths)), base_image=os.environ.get("REACHBOX_BASE_IMAGE")))


def switch(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def test_runs_see_the_folder_that_took_the_place_of_data(backend, tmp_path):
    data = folder(tmp_path / "data", "1")
    with Runner(backend, data=data, pool=1) as runner:

        def seen():
            text = runner.run("cat /data/version", lang="bash").stdout
            runner.warm("bare")
            return text

        assert seen() == "1"
        data.rename(tmp_path / "old")
        folder(tmp_path / "new", "2").rename(data)
        assert seen() == "2"
        shutil.rmtree(data)
        with pytest.raises(BadRequest, match="is not a folder"):
            seen()
        folder(data, "3")
        assert seen() == "3"


def test_a_switched_link_is_followed_and_a_session_on_the_old_folder_ends_aloud(backend, tmp_path):
    (link := tmp_path / "current").symlink_to(folder(tmp_path / "1", "1"))
    code = "open('/data/version').read()"
    with Runner(backend, data=link, pool=1) as runner, runner.session() as session:
        assert session.run(code).value == "'1'"
        (tmp_path / "1").rename(tmp_path / "renamed")
        switch(link, tmp_path / "renamed")
        assert session.run(code).value == "'1'"  # the same folder under another name
        switch(link, folder(tmp_path / "2", "2"))
        for _ in range(2):
            with pytest.raises(SessionEnded, match=r"current was replaced.*start a new one"):
                session.run(code)
        assert runner.run(code).value == "'2'"


def test_a_filesystem_that_is_mounted_inside_data_later_shows(native, tmp_path):
    if os.getuid():
        pytest.skip("it needs root")
    disk = folder(tmp_path / "data" / "disk", "1")
    with Runner(native, data=disk.parent, pool=1) as runner:
        runner.warm("bare")
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], check=True)
        try:
            (disk / "version").write_text("2")
            assert runner.run("cat /data/disk/version", lang="bash").stdout == "2"
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)
        assert runner.run("cat /data/disk/version", lang="bash").stdout == "1"


def test_a_folder_that_takes_the_place_of_data_is_judged_afresh(native, tmp_path):
    (link := tmp_path / "current").symlink_to(folder(tmp_path / "1", "1"))
    os.mkfifo(folder(tmp_path / "2" / "inner", "2") / "pipe")
    with Runner(native, data=link, pool=0) as runner:
        for target, cause in ((state_dir(), "Reachbox's own"), (tmp_path / "2", "holds a pipe")):
            switch(link, target)
            with pytest.raises(BadRequest, match=cause):
                runner.run("pass")


def test_mounts_show_read_only_at_their_own_paths_and_follow_the_host(backend, tmp_path):
    models, file = folder(tmp_path / "my models", "1"), tmp_path / "odbc.ini"
    models.chmod(0o777)
    file.write_text("a")
    (tmp_path / "beside").write_text("secret")
    code = f"cd {tmp_path}; cat 'my models/version' odbc.ini; ls -m; touch 'my models/new' /tmp/new"
    with Runner(backend, config=with_mounts(models, file), pool=1) as runner:
        result = runner.run(code, lang="bash")
        assert result.stdout == "1amy models, odbc.ini\n"
        assert result.stderr.count("\n") == 1 and "Read-only" in result.stderr
        runner.warm("bare")
        models.rename(tmp_path / "old")
        folder(models, "2")
        assert runner.run(code, lang="bash").stdout.startswith("2a")
        os.mkfifo(models / "pipe")
        with pytest.raises(BadRequest, match=r"sandbox\.mounts holds a pipe"):
            runner.run("pass")


@pytest.mark.parametrize(
    "path", ["/", "/etc", "/tmp", "/opt", "/work/x", "/proc/1", "/dev/sda", "/usr/../sys", "/data/x"]
)
def test_a_mount_cannot_take_a_place_of_the_containers_own(tmp_path, path):
    with pytest.raises(BadRequest, match="which a container has for itself"):
        Shown(tmp_path, [Path(path)], [])


def test_a_mount_that_is_absent_special_or_reachboxs_own_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(state_dir())
    for name, cause in (("absent", "not a folder or"), ("pipe", "not a folder or"), ("link", "Reachbox's own")):
        with pytest.raises(BadRequest, match=cause):
            Runner(config=with_mounts(tmp_path / name))
    (policy := folder(tmp_path / "shown", "1") / "policy.yaml").write_text("version: 1\nrules: []\n")
    with pytest.raises(BadRequest, match="Reachbox's own"):
        Runner(allowlist=policy, config=with_mounts(policy.parent))


def test_an_engine_that_mounts_a_folder_of_its_own_machine_is_refused(tmp_path):
    from reachbox_guest import docker, supervisor

    docker.confirm_mount(str(folder(tmp_path / "there", "1")), ["'version'"])
    with pytest.raises(supervisor.RunRefused, match="cannot see this machine's"):
        docker.confirm_mount(str(tmp_path / "there"), ["'ours'"])
