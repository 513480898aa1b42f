import pytest

from tests.conftest import require


@pytest.mark.slow
def test_the_guide_to_notebook_code(reader):
    require("native")
    reader.follow("docs/guides/running/notebook-code.md")
