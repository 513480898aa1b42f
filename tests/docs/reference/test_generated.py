import runpy

import pytest

import reachbox
from tests.docs.pages import text
from tests.support import ROOT

generator = runpy.run_path(ROOT / "docs/generate.py")


@pytest.mark.parametrize("page", generator["PAGES"])
def test_a_generated_page_is_up_to_date(page):
    assert text(page) == generator["renewed"](page), f"{page} no longer matches the code; run `make docs` to renew it"


def test_the_compose_workers_seccomp_profile_is_up_to_date():
    assert text(generator["SECCOMP_PROFILE"]) == generator["seccomp_profile"](), "run `make docs` to renew it"


def test_every_public_name_is_on_the_python_page():
    page = text("docs/reference/python.md")
    assert [name for name in reachbox.__all__ if f"\n### {name}\n" not in page and f"\n| `{name}` |" not in page] == []
