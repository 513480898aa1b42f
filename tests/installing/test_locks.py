"""No host needs a compiler. Other hosts are simulated: their markers and wheel tags are matched against each lock."""

import subprocess
import sys

import pytest

from reachbox.calls.search.keywords import stems
from tests.wheels import LOCKS, ROOT, hosts, lacking


@pytest.mark.parametrize("lock", LOCKS)
def test_every_locked_package_has_a_wheel_for_every_host(lock):
    found = {(host, minor): lacking(lock, host, minor) for host in hosts(lock) for minor in LOCKS[lock]}
    assert {where: names for where, names in found.items() if names} == {}


@pytest.mark.parametrize("lock", LOCKS)
def test_no_lock_names_an_index(lock):
    text = (ROOT / lock).read_text()
    assert "://" not in text
    assert "--find-links" not in text


def test_words_have_the_same_stems_where_pystemmer_has_no_wheel():
    text = "Refunding customers' cancelled subscriptions, shipping addresses and categories 退款"
    code = "import sys; sys.modules['Stemmer'] = None; from reachbox.calls.search.keywords import stems"
    printed = subprocess.check_output([sys.executable, "-c", f"{code}; print(ascii(stems({text!a})))"], text=True)
    assert printed.strip() == ascii(stems(text))
    assert "refund" in stems(text)
