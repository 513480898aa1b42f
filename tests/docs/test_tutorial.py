import json

import pytest

from tests.conftest import require
from tests.docs.reader import Reader

pytestmark = pytest.mark.slow


def test_the_tutorial_leads_to_a_chart_an_allowed_host_and_one_refund(tmp_path):
    require("native")
    with Reader(tmp_path) as reader:
        reader.follow("docs/tutorial.md")
        refunds = json.loads(reader.type("curl -s http://127.0.0.1:8700/refunds"))
    assert (tmp_path / "out/figure-1.png").read_bytes().startswith(b"\x89PNG")
    assert [(refund["order_id"], refund["total"]) for refund in refunds] == [("A1", 500)]
