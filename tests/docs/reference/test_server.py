"""The pages on the REST API and its metrics."""

import re

from tests.docs.pages import keys, spans

REST, METRICS = "docs/reference/rest.md", "docs/reference/metrics.md"


async def test_every_field_of_a_call_and_a_run_is_explained(serve):
    document = (await (await (await serve()).holding(None)).get("/openapi.json")).json()

    def body(path):
        name = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        return set(document["components"]["schemas"][name.rpartition("/")[2]]["properties"])

    of_a_call = set(keys(REST, "The body of a call"))
    assert body("/v1/call") == of_a_call
    assert body("/v1/runs") == of_a_call - {"name"} | set(keys(REST, "The body of a run"))


async def test_routes_need_the_scopes_that_are_listed(serve):
    served, listed = await serve(), keys(REST, "Scopes")
    nobody = await served.user("ana", ())
    for path in "/v1/workspace", "/v1/approvals", "/v1/ledger", "/v1/allowlist", "/metrics":
        assert (await nobody.get(path)).status_code == 403
        for scope in spans(listed[path]["Scope that the key needs"]):
            assert (await (await served.user("ana", {scope})).get(path)).status_code == 200


async def test_the_metrics_are_those_that_are_listed(serve):
    served = await (await (await serve()).user("ana", {"metrics:read"})).get("/metrics")
    names = set(re.findall(r"^# TYPE (reachbox_\w+)", served.text, re.MULTILINE))
    assert {name for name in names if not name.endswith("_created")} == set(keys(METRICS))
