import pytest

from reachbox.benchmarks import orders, servers
from reachbox.benchmarks.interfaces import Rest
from reachbox.benchmarks.suites import endurance
from tests.conftest import require


@pytest.mark.slow
def test_500_callers_at_once_each_get_their_own_answer_or_busy():
    require("native")
    with servers.shop() as shop, servers.home(shop, concurrency=2, queue=64) as home, home.serving() as server:
        ends = endurance.crowd(server, endurance.CROWD)

        assert ends.keys() == {"answered", "busy"}
        assert ends.total() == 500
        assert ends["answered"] > 64
        with Rest(server) as interface:
            orders.read(interface)
            assert interface.run("print(6 * 7)") == "42"
