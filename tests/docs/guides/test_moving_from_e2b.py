import pytest

from tests.conftest import require
from tests.docs.pages import block, blocks

PAGE = "docs/guides/operating/moving-from-e2b.md"


@pytest.mark.slow
def test_its_examples_run(reader):
    require("native")
    reader.env = {name: value for name, value in reader.env.items() if not name.startswith("E2B_")}
    reader.session(block(PAGE, "console"))
    reader.env["E2B_DOMAIN"] = reader.env["E2B_API_URL"].removeprefix("http://")  # so that nothing can go to E2B

    for code, shown in zip(blocks(PAGE, "python"), blocks(PAGE, "text"), strict=True):
        reader.save("example.py", code)
        reader.type("python example.py", shown)
