from reachbox.config.settings import Settings, config_dir
from tests.support.calls import SHOP


def names(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if "__pycache__" not in path.parts}


def test_a_new_folder_has_the_whole_example_and_its_own_allowlist(cases, project):
    assert names(project.folder) == names(SHOP)
    assert Settings.load().allowlist == project.folder / "allowlist.yaml"


def test_cases_that_fail_for_want_of_settings_say_so(cases, cli):
    done = cli("eval", cases, "--only", "read-reports-without", env={"REACHBOX_CONFIG": ""})
    assert done.returncode == 1
    assert "--config" in done.stderr


def test_an_allowlist_and_readme_that_are_there_are_kept(cli):
    own = {"allowlist.yaml": "version: 1\nrules: [{host: data.example.org}]\n", "README.md": "mine"}
    for name, text in own.items():
        (config_dir() / name).write_text(text)
    done = cli("init")
    assert (done.returncode, done.stdout.count("Kept your own")) == (0, 2)
    assert {name: (config_dir() / name).read_text() for name in own} == own
    assert Settings.load().allowlist == config_dir() / "allowlist.yaml"


def test_the_home_of_an_unknown_user_is_a_plain_name_as_in_a_shell(cli, tmp_path):
    assert cli("init", "~no-such-user", cwd=tmp_path).returncode == 0
    assert names(tmp_path / "~no-such-user") == names(SHOP)
