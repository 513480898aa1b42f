"""What the host makes of a question, and what it packs. Neither needs a container."""

import io
import json
import random
import tarfile

import pytest
from packaging.requirements import Requirement

from reachbox import Runner
from reachbox.config.settings import SandboxSettings, Settings
from reachbox.errors import BadRequest, ConfigError
from reachbox.sandbox.pip.allowed import AllowedPackages
from reachbox.sandbox.pip.bundles import MAX_OWN_VERSIONS, Bundles
from reachbox.sandbox.pip.decision import PipDecision, PipQuestion
from reachbox_guest.pip import export

ALLOWED = AllowedPackages(
    ["Free_One", "pinned==1.2", "ranged>=2,<4", "rich[more]", "old==2", "/srv/own-3-py3-none-any.whl"]
)


def decide(*requirements, began_with=(), **more):
    fields = {"command": "install", "earlier": [], "installed": ["old-1.0.dist-info"], "needs": {}, "modules": []}
    question = PipQuestion(requirements=[*requirements], python="3.12.1", machine="x", memory_in_use=0, **fields | more)
    (decision := PipDecision(question, ALLOWED, began_with)).conclude()
    return decision


def to_install(decision):
    return ALLOWED.choose_all(map(str, decision.to_add.values()))


@pytest.mark.parametrize(
    ("asked", "installed"),
    [
        ("free.ONE", ["Free_One"]),
        ("free-one<2", ["Free_One<2"]),
        ("free-one[anything]", ["Free_One"]),
        ("pinned>=1", ["pinned==1.2"]),
        ("pinned==1.3", []),
        ("ranged==3.*", ["ranged<4,==3.*,>=2"]),
        ("rich", ["rich[more]"]),
        ("own", ["/srv/own-3-py3-none-any.whl"]),
        ("old", []),
        ("old>=2", ["old==2"]),
        ("pinned; python_version < '3.12'", []),
        ("pinned ; sys_platform == 'linux'", ["pinned==1.2"]),
        ("pinned @ https://example.test/pinned.whl", []),
        ("/srv/own-3-py3-none-any.whl", []),
    ],
)
def test_a_request_gets_the_operators_entry_or_less(asked, installed):
    assert to_install(decide(asked)) == installed


def test_an_upgrade_goes_only_as_far_as_the_operators_entry():
    assert to_install(decide("old", upgrade=True)) == ["old==2"]
    state = {"installed": ["free_one-1.0.dist-info"], "began_with": ["Free_One==1.0"]}
    assert to_install(decide("free-one", upgrade=True, **state)) == ["Free_One"]
    assert decide("free-one", **state).changes == {"free-one": "Free_One==1.0"}


def test_a_refusal_names_no_path_of_the_hosts():
    (said,) = decide("other").answer.warned
    assert "own==3" in said
    assert "/srv" not in said


def test_no_text_reaches_the_installer_but_an_entry_with_narrower_versions():
    pieces = ["free-one", "ranged", "rich", "old", "[", "]", "x", ",", "==", "===", ">=", "<", "1", "2.*", ".whl", "+"]
    pieces += [";", " ", "\n", "@", "file:///", "--index-url=", "(", ")", "'", "extra", "os_name", "~=", "/", "\0", "é"]
    chance, seen = random.Random(7), set()
    for _ in range(1500):
        text = (
            chance.choice(pieces[:4])
            + chance.choice(["", "<3", "!=2."])
            + "".join(chance.choices(pieces, k=chance.randrange(5)))
        )
        for entry in map(Requirement, to_install(decide(text, needs={"old": [text]}))):
            (own,) = ALLOWED.named(entry.name).values()
            assert (entry.url, entry.marker, entry.extras) == (None, None, own.extras)
            assert {*own.specifier} <= {*entry.specifier}
            seen.add(str(entry))
    assert len(seen) > 6


def test_extras_cannot_multiply_the_work():
    with pytest.raises(BadRequest, match="too many"):
        decide(f"old[{','.join(f'e{number}' for number in range(90))}]", needs={"old": ["a; extra == 'e1'"] * 3000})


def test_a_subject_chooses_only_so_many_versions():
    bundles = Bundles(None)
    for number in (*range(MAX_OWN_VERSIONS), 0):
        bundles.count_own_versions("ana", (f"free<{number}",))
    bundles.count_own_versions("bo", ("free<99",))
    with pytest.raises(BadRequest, match="name the packages alone"):
        bundles.count_own_versions("ana", ("free<99",))


def test_a_record_cannot_bring_in_a_file_from_outside_the_environment(tmp_path):
    (record := tmp_path / "env/lib/python3.11/site-packages/a-1.dist-info").mkdir(parents=True)
    (tmp_path / "secret").write_text("the host's")
    (record.parent / "a.py").touch()
    (record.parent / "link").symlink_to(tmp_path / "secret")
    (record / "RECORD").write_text(f"a.py,,\nlink,,\n../../../../secret,,\n{tmp_path}/secret,,\ngone.py,,\n")
    export.pack(str(tmp_path / "env"), (), packed := io.BytesIO())
    packed.seek(0)
    assert json.loads(packed.readline()) == {"a-1.dist-info": {"files": 1, "size": 0}}
    with tarfile.open(fileobj=packed, mode="r|") as tar:
        assert tar.getnames() == ["a-1.dist-info/lib/python3.11/site-packages/a.py"]


@pytest.mark.parametrize("entry", ["own @ https://me:secret@example.test/own", "own; os_name == 'nt'", "own.whl"])
def test_an_entry_that_could_never_be_installed_is_refused_by_name(entry):
    settings = Settings(SandboxSettings(packages=("fine>=1", entry)))
    with Runner(config=settings) as runner, pytest.raises(ConfigError, match="entry that begins 'own") as refusal:
        runner.run("pass")
    assert "secret" not in str(refusal.value)
