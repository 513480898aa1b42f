import pytest

from reachbox import Runner
from tests.conftest import require
from tests.support.languages import require_language


@pytest.mark.slow
def test_the_guide_to_other_languages(reader):
    with Runner(require("native"), pool=0) as runner:
        for lang in "javascript", "r":
            require_language(runner, lang)
    reader.follow("docs/guides/running/languages.md")
