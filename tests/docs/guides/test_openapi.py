import json
import shutil

from tests.support import ROOT


def test_the_import_writes_tools_that_load(reader):
    shutil.copy(ROOT / "tests/openapi/library.yaml", reader.folder)
    reader.follow("docs/guides/tools/openapi.md")
    reader.save("reachbox.yaml", "tools: [tools]")
    reader.env |= {"REACHBOX_CONFIG": "reachbox.yaml", "LIBRARY_MEMBER": "a", "LIBRARY_STAFF": "b"}
    listed = json.loads(reader.type("reachbox tools list --json --domain library.books --scope library:read"))
    assert [(tool["name"], tool["description"]) for tool in listed] == [
        ("list_books", "List books. Newest first. See the guide.")
    ]
