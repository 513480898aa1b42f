"""What may be passed to an installer as a requirement."""

import pytest

from reachbox import BadRequest
from reachbox.sandbox.backends.packages import Additions


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        (" polars\n", "polars"),
        ("backports.lzma", "backports.lzma"),
        ("a_b[x, y] >= 1, != 1.2.*", "a_b[x,y]!=1.2.*,>=1"),
        ("torch==2.1+cpu", "torch==2.1+cpu"),
    ],
)
def test_a_name_extras_and_versions_are_passed_on(given, passed):
    assert Additions((given,)).requirements == [passed]


@pytest.mark.parametrize(
    "given",
    [
        *("", "-ra", "a --no-binary a", "a/b", "a@b", "a===b/../c", "a==1\n-e .", "a; os_name == 'posix'"),
        *("a.tar.bz2", "a.ZIP", "a.tar.gz[x]", "a.whl ", "a==1+b.zip"),
        pytest.param("a;" + "(" * 5000, id="nested"),
    ],
)
def test_options_paths_and_archives_are_refused(given):
    with pytest.raises(BadRequest, match="cannot add"):
        Additions((given,))
