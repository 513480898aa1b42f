"""Many rules for one host. Cost is counted in calls of functions, not timed."""

import cProfile
import json
import pstats
import random
from datetime import UTC, datetime, timedelta

import pytest

from reachbox.egress import Egress
from reachbox.egress.allowlist import edit
from reachbox_proxy.policy import EgressRequest, Policy, Rule

LATER = datetime.now(UTC) + timedelta(days=1)
SHAPES = {
    "prefixes": lambda n: {"paths": [f"/items/{n}/*"]},
    "middles": lambda n: {"paths": [f"/api/*-{n}-*.csv"]},
    "subjects or paths": lambda n: {"subjects": [f"s{n}"]} if n % 2 else {"paths": [f"/{n}"]},
    "ports": lambda n: {"ports": [n + 1]},
    "ends": lambda n: {"expires": str(LATER + timedelta(n))},
    "copies": lambda n: {},
}


def calls(work):
    (profile := cProfile.Profile()).runcall(work)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("shape", SHAPES)
def test_loading_editing_and_denying_cost_no_more_for_each_rule_of_a_longer_list(tmp_path, shape):
    def cost(count):
        path = tmp_path / f"{count}.yaml"
        path.write_text(json.dumps({"rules": [{"host": "ok.test", **SHAPES[shape](n)} for n in range(count)]}))

        def work():
            assert not Egress(path).policy.check("POST", "https://ok.test/x", "nobody").allowed
            if shape == "prefixes":
                edit.add(path, {"host": "ok.test"}, actor="ana")

        return calls(work)

    cost(1)  # imports
    assert cost(240) < 4.5 * cost(60)


def test_allowing_costs_about_the_same_under_a_longer_list():
    def cost(count):
        policy = Policy(tuple(Rule(str(n), "ok.test", paths=(f"/items/{n}/*",)) for n in range(count)))
        url = f"https://ok.test/items/{count - 1}/a"
        assert policy.check("GET", url, "ana").rule.name == str(count - 1)
        return calls(lambda: policy.check("GET", url, "ana"))

    assert cost(1000) < 2 * cost(50)


@pytest.mark.parametrize("seed", range(20))
def test_the_index_gives_what_trying_each_rule_in_turn_would(seed):
    chance = random.Random(seed)
    pick = chance.choice

    def path(letters):
        return "/" + "".join(chance.choices(letters, k=chance.randrange(4)))

    def rule(n):
        paths = pick([None, *[tuple(pick(["", "*"]) + path(["a", "b", "%61", "*"]) for _ in range(pick([1, 2])))] * 5])
        inside = {"paths": paths, "methods": pick([("GET",), ("POST",), ("GET", "POST")])}
        return Rule(
            str(n),
            pick(["a.ok.test", "*.ok.test"]),
            ports=pick([None, (443, 8443), (8443,)]),
            subjects=pick([None, ("ana",), ("bob", "ana"), ("bob",)]),
            expires=pick([None, LATER, LATER + timedelta(1), LATER - timedelta(2)]),
            **pick([*[inside] * 30, {"methods": None, "passthrough": True}]),
        )

    policy = Policy(rules := tuple(map(rule, range(40))))

    def naming(host, among):
        return [each for each in among if each.host in (host, "*.ok.test")]

    for _ in range(60):
        url = f"https://{pick('ab')}.ok.test:{pick([443, 8443])}{path(['a', 'b', '%62', '/'])}"
        request, subject = EgressRequest.parse(pick(["GET", "POST"]), url), pick(["ana", "bob", "cy"])
        first = next((each for each in naming(request.host, rules) if not each.miss(request, subject)), None)
        assert policy.decide(request, subject).rule is first
    covered = [r.name for at, r in enumerate(rules) if any(each.covers(r) for each in naming(r.host, rules[:at]))]
    assert [warning.split()[1] for warning in policy.shadowed()] == covered
